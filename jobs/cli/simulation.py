"""The commands that need no log of the user's."""

from pathlib import Path
from typing import Annotated

import typer

from tailwise.jobs.cli.options import Commands, Common, File, Full, Json, Set

app = Commands()


@app.job
def simulate(
    common: Common, folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]
) -> None:
    """Write a simulated log whose truth is known."""
    from tailwise.jobs.preparation.simulate import simulate

    common.launch(
        lambda context: [("simulate", simulate(context.config, context.engines, context.terminal, folder))],
        str(folder),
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

    common = Common("demo-two-workers", file, sets, json)
    common.launch(lambda context: demo(context, folder), str(folder / "lake"), full=full)
