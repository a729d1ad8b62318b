"""What the user sees: results on standard output, progress on standard error, the engines' noise in a file."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import platformdirs
from rich import box
from rich import progress as rich_progress
from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from tailwise.jobs.progress import Advance, Progress, printable


class Terminal(Progress):
    """Shows results and progress on the two outputs."""

    def __init__(self, out: Console | None = None, err: Console | None = None, log: Path | None = None) -> None:
        self.out, self.err, self.log = out or _console(), err or _console(stderr=True), log

    def say(self, text: str) -> None:
        self.err.print("\n".join(map(printable, text.split("\n"))), soft_wrap=True)

    @contextmanager
    def bar(self, title: str, total: int | None = None) -> Iterator[Advance]:
        """Show a progress bar. Where the output is no terminal, each advance that has words is a line instead."""
        words = TextColumn("{task.fields[words]}", markup=False)
        columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(24), TimeElapsedColumn(), words
        live = self.err.is_terminal
        with rich_progress.Progress(
            *columns, console=self.err, transient=True, redirect_stdout=False, redirect_stderr=False, disable=not live
        ) as progress:
            task = progress.add_task(title, total=total, words="")

            def advance(done: int, words: str) -> None:
                progress.update(task, completed=done, words=words)
                if words and not live:
                    self.say(f"{title}: {words}")

            advance(0, "started")
            yield advance


@contextmanager
def quiet_terminal() -> Iterator[Terminal]:
    """Send this process's own two outputs, which Ray inherits, and Spark's to a log file or to standard error."""
    folder = os.environ.get("TAILWISE_LOGS") or platformdirs.user_log_dir("tailwise")
    log = None if folder == "-" else Path(folder) / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.log"
    with ExitStack() as stack:
        noise = sys.stderr if log is None else stack.enter_context(_kept_unless_empty(log))
        consoles = []
        for stream in (sys.stdout, sys.stderr):
            real = stack.enter_context(os.fdopen(os.dup(stream.fileno()), "w", encoding="utf-8", errors="replace"))
            size = os.get_terminal_size(real.fileno()).columns if real.isatty() else 120
            consoles.append(_console(file=real, width=size or None))
            os.dup2(noise.fileno(), stream.fileno())
            stack.callback(os.dup2, real.fileno(), stream.fileno())
            stack.callback(stream.flush)
        spark = logging.getLogger("tailwise.spark")
        spark.setLevel(logging.DEBUG)
        spark.addHandler(handler := logging.StreamHandler(sys.stderr))
        stack.callback(spark.removeHandler, handler)
        yield Terminal(consoles[0], consoles[1], log)


@contextmanager
def _kept_unless_empty(log: Path) -> Iterator[BinaryIO]:
    log.parent.mkdir(parents=True, exist_ok=True)
    try:
        with log.open("ab") as file:
            yield file
    finally:
        if not log.stat().st_size:
            log.unlink()


def _console(**options: object) -> Console:
    return Console(markup=False, highlight=False, emoji=False, **options)  # type: ignore[arg-type]


def table_of(headings: list[str], rows: list[list[str]]) -> Table:
    """Make a table in the one style that all have."""
    first, *others = headings
    columns = (Column(heading, justify="right", overflow="fold") for heading in others)
    table = Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    return table
