"""One command from start to exit code: config, engines, output and errors."""

import ctypes
import json
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from tailwise.jobs.cli.options import Common, Task
from tailwise.jobs.cli.summaries import describe
from tailwise.jobs.cli.terminal import Terminal, quiet_terminal
from tailwise.jobs.config import given_tree, load_config
from tailwise.jobs.config.trees import merged
from tailwise.jobs.context import opened
from tailwise.jobs.errors import JobError, first_line
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.runs import stored_config
from tailwise.jobs.training.resolving import resolve_config
from tailwise.pipelines.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FULL = "a disk is full, the lake's or that of TMPDIR; make room, and the same command goes on from here"


def execute(task: Task, common: Common) -> int:
    """Do a command's work, print its results or its error, and give its exit code."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _keep_freed_memory()
    with quiet_terminal() as terminal:
        try:
            with _no_children_left():
                results = _work(task, common, terminal)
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


def _work(task: Task, common: Common, terminal: Terminal) -> dict[str, Any]:
    lake = LakeStore.at(task.lake)
    given = given_tree(common.preset, common.file, common.sets or ())
    config = load_config(base=merged(stored_config(lake, task.run_id) or {}, given))
    results: dict[str, Any] = {}
    with opened(config, lake, terminal, task.writes, given=given) as context:
        for job, result in task.work(context):
            results[job] = result
            of_model = job in ("train", "base_train", "evaluate")  # which may be the default, as just settled
            used = resolve_config(context, result["run_id"]).config if of_model else config
            for piece in describe(job, results, used, task.full):
                (terminal.err if common.json else terminal.out).print(piece, soft_wrap=isinstance(piece, str))
    if common.json:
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
