"""What the commands share: their options, and the step from those to a job."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from tailwise.jobs.cli.session import Work

Log = Annotated[str, typer.Argument(metavar="LOG", help="A file, a folder, a glob or a Delta table.")]
AnyLog = Annotated[str | None, typer.Argument(metavar="[LOG]", help="Ingested first. Default: the lake's events.")]
Shown = Annotated[str | None, typer.Option("--impressions", metavar="LOG", help="What was shown, for propensities.")]
Random = Annotated[str | None, typer.Option("--random", metavar="LOG", help="What was shown at random, with labels.")]
Items = Annotated[str | None, typer.Option("--items", metavar="TABLE", help="The catalogue, or changes to it.")]
Users = Annotated[str | None, typer.Option("--users", metavar="TABLE", help="Users' attributes, or changes to them.")]
Publish = Annotated[bool, typer.Option("--publish", help="Then make it current, if the gate passes.")]
Best = Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Where to write the best config.")]
Lake = Annotated[str, typer.Option("--lake", metavar="DIR", help="The folder of tables and models.")]
Preset = Annotated[str | None, typer.Option("--preset", metavar="NAME", help="A built-in config.")]
File = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A YAML config; wins over the preset.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Wins over both; repeatable.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Run = Annotated[str | None, typer.Option("--run", metavar="ID", help="A finished run, with its stored config.")]
Full = Annotated[bool, typer.Option("--full", help="Print the table of all metrics.")]
Base = Annotated[bool, typer.Option("--with-base", help="Also train with no debiasing, and show both.")]


@dataclass(frozen=True)
class Common:
    """The options that nearly every command has."""

    preset: Preset = None
    file: File = None
    sets: Set = None
    json: Json = False

    def launch(self, work: "Work", lake: str, run: str | None = None, writes: bool = True, full: bool = False) -> None:
        """Do a command's work on a lake, print the results, and exit."""
        from tailwise.jobs.cli.session import Request, execute

        raise typer.Exit(execute(Request(lake, self.preset, self.file, self.sets, self.json, run, writes, full), work))


class Commands(typer.Typer):
    """A group of commands."""

    def job(self, function: Callable[..., None]) -> None:
        """Add a command that has the ``Common`` options beside its own. They come as its first parameter."""
        common = inspect.signature(Common).parameters
        _, *own = inspect.signature(function).parameters.values()

        def command(**given: Any) -> None:
            function(Common(**{name: given.pop(name) for name in common}), **given)

        command.__signature__ = inspect.Signature([*own, *common.values()])  # type: ignore[attr-defined]
        self.command(function.__name__, help=function.__doc__)(command)
