"""The commands that need no log of the user's."""

from pathlib import Path
from typing import Annotated

import typer

from tailwise.jobs.cli.options import File, Full, Json, Preset, Set, launch

app = typer.Typer()


@app.command()
def simulate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
) -> None:
    """Write a simulated log whose truth is known."""
    from tailwise.jobs.preparation.simulate import simulate

    launch(
        lambda context: [("simulate", simulate(context.config, context.engines, context.terminal, folder))],
        *(str(folder), preset, file, sets, json),
        writes=False,
    )


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="For the log, the lake and the report.")],
    file: File = None,
    sets: Set = None,
    json: Json = False,
    full: Full = False,
) -> None:
    """Try it all on a simulated shop."""
    from tailwise.jobs.demo import demo

    launch(lambda context: demo(context, folder), str(folder / "lake"), "demo-two-workers", file, sets, json, full=full)
