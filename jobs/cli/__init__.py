"""The ``tailwise`` command. Jobs are imported only when one is run, so that help answers at once."""

import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tailwise import __version__
from tailwise.jobs.cli import analysis, operations, pipeline
from tailwise.jobs.cli.options import Common, Task
from tailwise.jobs.engines.environment import SHORT_SPINS

GROUPS = {
    "Start here": (pipeline, ("demo", "inspect", "run", "rerank")),
    "One job at a time": (
        pipeline,
        ("ingest", "popularity", "propensities", "shards", "prepare", "train", "evaluate", "recommend"),
    ),
    "Choose and explain": (analysis, ("compare", "tune", "report", "diagnose", "audit", "simulate")),
    "Release": (operations, ("refit", "publish", "rollback", "block", "serve", "export")),
    "Look after a lake": (operations, ("status", "clean", "withdraw", "forget", "doctor")),
}
"""Under each heading of the help, a module and those of its functions that are commands."""


class _Grouped(TyperGroup):
    """Lists the commands under the headings of ``GROUPS``."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, (_, names) in GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self.commands[name].help) for name in names])


def _command(function: Callable[..., Any]) -> Callable[..., None]:
    """Make a function that returns a ``Task`` into one that also takes the ``Common`` options, and does the task."""
    own, common = inspect.signature(function), inspect.signature(Common).parameters
    if own.return_annotation is not Task:
        return function

    def command(**given: Any) -> None:
        from tailwise.jobs.cli.session import execute

        shared = Common(**{name: given.pop(name) for name in common})
        raise typer.Exit(execute(function(**given), shared))

    command.__signature__ = inspect.Signature([*own.parameters.values(), *common.values()])  # type: ignore[attr-defined]
    command.__doc__ = function.__doc__
    return command


app = typer.Typer(cls=_Grouped, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for module, names in GROUPS.values():
    for name in names:
        app.command(name)(_command(getattr(module, name)))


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
    os.environ.update(SHORT_SPINS | os.environ)
    app()
