"""What the commands share: their options, and the task that each makes of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from tailwise.jobs.context import Context

Log = Annotated[str, typer.Argument(metavar="LOG", help="A file, a folder, a glob or a Delta table.")]
AnyLog = Annotated[str | None, typer.Argument(metavar="[LOG]", help="Ingested first. Default: the lake's events.")]
Lake = Annotated[str, typer.Option("--lake", metavar="DIR", help="The folder of tables and models.")]
Preset = Annotated[str | None, typer.Option("--preset", metavar="NAME", help="A built-in config.")]
File = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A YAML config; wins over the preset.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Wins over both; repeatable.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Run = Annotated[str | None, typer.Option("--run", metavar="ID", help="A finished run, with its stored config.")]


@dataclass(frozen=True)
class Common:
    """The options that nearly every command has."""

    preset: Preset = None
    file: File = None
    sets: Set = None
    json: Json = False


@dataclass(frozen=True)
class Task:
    """What a command does, and on which lake. A command that returns one has the ``Common`` options beside its own."""

    work: Callable[["Context"], Iterable[tuple[str, Any]]]
    lake: str
    run_id: str | None = None
    writes: bool = True
    """Whether the command changes the lake, and so must have it to itself."""
    full: bool = False
    """Whether an evaluation is shown as a table of metrics."""
