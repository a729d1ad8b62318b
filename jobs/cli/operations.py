"""The commands that release a model and look after a lake."""

from pathlib import Path
from typing import Annotated

import typer

from tailwise.jobs.cli.options import Commands, Common, File, Lake, Run, Set

IdFile = Annotated[str | None, typer.Option("--file", metavar="FILE", help="An id on each line.")]

app = Commands()


@app.job
def refit(common: Common, lake: Lake, run: Run = None) -> None:
    """Train an evaluated model again, on all events."""
    from tailwise.jobs.training.refit import refit

    common.launch(lambda context: [("refit", refit(context, run))], lake, run)


@app.job
def publish(
    common: Common,
    lake: Lake,
    run: Run = None,
    force: Annotated[bool, typer.Option("--force", help="Even if the gate refuses.")] = False,
) -> None:
    """Make a model current, if it passes the gate."""
    from tailwise.jobs.operations.publish import publish

    common.launch(lambda context: [("publish", publish(context, run, force))], lake, run)


@app.job
def rollback(common: Common, lake: Lake) -> None:
    """Make the previous release current again."""
    from tailwise.jobs.operations.publish import roll_back

    common.launch(lambda context: [("rollback", roll_back(context))], lake)


@app.job
def block(
    common: Common,
    lake: Lake,
    items: Annotated[list[str] | None, typer.Argument(metavar="[ITEM]...", help="None lists the blocks.")] = None,
    listed: IdFile = None,
    lift: Annotated[bool, typer.Option("--lift", help="Lift their blocks.")] = False,
) -> None:
    """Keep items out of every list until that is lifted."""
    from tailwise.jobs.serving.live import block

    common.launch(lambda context: [("block", block(context, _ids(items, listed), lift))], lake)


@app.command()
def serve(lake: Lake, file: File = None, sets: Set = None) -> None:
    """Answer requests over HTTP from the current release."""
    from tailwise.jobs.config import load_config
    from tailwise.jobs.errors import JobError
    from tailwise.jobs.serving.service import serve
    from tailwise.pipelines.errors import InputError

    try:
        serve(lake, load_config(None, file, sets or ()).serve, lambda text: typer.echo(text, err=True))
    except (InputError, JobError) as error:
        typer.echo(f"tailwise: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


@app.job
def status(common: Common, lake: Lake) -> None:
    """Show the runs, where each came from, and which is current."""
    from tailwise.jobs.operations.status import status

    common.launch(lambda context: [("status", status(context.lake))], lake, writes=False)


@app.job
def clean(common: Common, lake: Lake) -> None:
    """Join small files and delete those that no kept run needs."""
    from tailwise.jobs.operations.clean import clean

    common.launch(lambda context: [("clean", clean(context))], lake)


@app.job
def forget(
    common: Common,
    lake: Lake,
    users: Annotated[list[str] | None, typer.Argument(metavar="[USER]...", help="Their ids in the log.")] = None,
    listed: IdFile = None,
) -> None:
    """Remove users from every table and model."""
    from tailwise.jobs.operations.forget import forget

    common.launch(lambda context: [("forget", forget(context, _ids(users, listed)))], lake)


@app.job
def withdraw(
    common: Common,
    lake: Lake,
    named: Annotated[
        list[str] | None, typer.Argument(metavar="[DELIVERY]...", help="Ids, files or folders. None lists them.")
    ] = None,
) -> None:
    """Take back a mistaken ingest."""
    from tailwise.jobs.operations.withdraw import withdraw

    common.launch(lambda context: [("withdraw", withdraw(context, named or ()))], lake, writes=bool(named))


@app.job
def export(
    common: Common,
    lake: Lake,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty folder.")],
    run: Run = None,
) -> None:
    """Write a model as ONNX; by default, the current one."""
    from tailwise.jobs.serving.export import export

    common.launch(lambda context: [("export", export(context, out, run))], lake, run, writes=False)


@app.job
def doctor(
    common: Common,
    lake: Annotated[str, typer.Option("--lake", metavar="DIR", help="The lake, which need not exist yet.")] = ".",
) -> None:
    """Check Java, the jars, the lake, Spark, Ray and the GPUs."""
    from tailwise.jobs.operations.doctor import doctor

    common.launch(lambda context: [("doctor", doctor(context))], lake, writes=False)


def _ids(named: list[str] | None, file: str | None) -> list[str]:
    from tailwise.jobs.serving.recommend import read_ids

    return [*(named or ()), *(read_ids("--file", file) if file else ())]
