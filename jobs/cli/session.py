"""One command from start to exit code: config, engines, output and errors."""

import ctypes
import json
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from tailwise.jobs.cli.summaries import describe
from tailwise.jobs.cli.terminal import Terminal, quiet_terminal
from tailwise.jobs.config import load_config
from tailwise.jobs.context import Context, opened
from tailwise.jobs.errors import JobError, first_line
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.runs import stored_config
from tailwise.jobs.training.resolving import resolve_config
from tailwise.pipelines.errors import InputError

Work = Callable[[Context], Iterable[tuple[str, Any]]]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FULL = "a disk is full, the lake's or that of TMPDIR; make room, and the same command goes on from here"


@dataclass(frozen=True)
class Request:
    """What the options that all commands share have asked for."""

    lake: str
    preset: str | None
    file: Path | None
    settings: list[str] | None
    as_json: bool
    run_id: str | None = None
    writes: bool = True
    """Whether the command changes the lake, and so must have it to itself."""
    full: bool = False
    """Whether an evaluation is shown as a table of metrics."""


def execute(request: Request, work: Work) -> int:
    """Do a command's work, print its results or its error, and give its exit code."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _keep_freed_memory()
    with quiet_terminal() as terminal:
        try:
            with _no_children_left():
                results = _work(request, work, terminal)
        except (InputError, JobError) as error:
            terminal.say(f"tailwise: {error}")
            return 2 if isinstance(error, InputError) else 1
        except BaseException as error:
            with suppress(OSError):
                traceback.print_exc()
            if _interrupted(error):
                terminal.say("tailwise: interrupted; the same command goes on from here")
                return 130
            full = "No space left on device" in "".join(traceback.format_exception(error))  # in any engine's wrapping
            terminal.say(f"tailwise: {_FULL if full else first_line(error)} (see {terminal.log or 'above'})")
            return 1
    if results.get("publish", {}).get("status") == "refused":
        return 3
    return 0 if results.get("doctor", {}).get("passed", True) else 1


def _work(request: Request, work: Work, terminal: Terminal) -> dict[str, Any]:
    lake = LakeStore.at(request.lake)
    config = load_config(request.preset, request.file, request.settings or (), stored_config(lake, request.run_id))
    results: dict[str, Any] = {}
    with opened(config, lake, terminal, request.writes) as context:
        for job, result in work(context):
            results[job] = result
            of_model = job in ("train", "base_train", "evaluate")  # which may be one that a search has just chosen
            used = resolve_config(context, result["run_id"]).config if of_model else config
            for piece in describe(job, results, used, request.full):
                (terminal.err if request.as_json else terminal.out).print(piece, soft_wrap=isinstance(piece, str))
    if request.as_json:
        terminal.out.out(json.dumps(results, indent=1))
    return results


def _interrupted(error: BaseException | None) -> bool:
    """Tell whether a Ctrl-C lies behind an error. Py4J and Ray wrap it in errors of their own, or exit."""
    return error is not None and (isinstance(error, KeyboardInterrupt | SystemExit) or _interrupted(error.__context__))


@contextmanager
def _no_children_left() -> Iterator[None]:
    """Kill what is left when the block ends. An engine that is interrupted while it starts cannot stop itself."""
    try:
        yield
    finally:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()


def _keep_freed_memory() -> None:
    """Keep glibc from handing each training step's tensors back to the kernel, only to fault them in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            mallopt(option, 1 << 30)
