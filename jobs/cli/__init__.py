"""The ``tailwise`` command. Jobs are imported only when one is run, so that help answers at once."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tailwise import __version__
from tailwise.jobs.cli import analysis, operations, pipeline, simulation

GROUPS = {
    "Start here": ("demo", "inspect", "run", "rerank"),
    "One job at a time": (
        "ingest",
        "popularity",
        "propensities",
        "shards",
        "prepare",
        "train",
        "evaluate",
        "recommend",
    ),
    "Choose and explain": ("compare", "tune", "report", "diagnose", "audit", "simulate"),
    "Release": ("refit", "publish", "rollback", "block", "serve", "export"),
    "Look after a lake": ("status", "clean", "withdraw", "forget", "doctor"),
}


class _Grouped(TyperGroup):
    """Lists the commands under the headings of ``GROUPS``."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self.commands[name].help) for name in names])


app = typer.Typer(cls=_Grouped, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for commands in (pipeline, analysis, operations, simulation):
    app.add_typer(commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tailwise {__version__}")
        raise typer.Exit


@app.callback()
def _tailwise(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train recommenders free of popularity bias, and measure what that gained."""


def main() -> None:
    app()
