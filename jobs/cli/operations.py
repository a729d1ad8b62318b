"""The commands that release a model and look after a lake."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tailwise.jobs.cli.options import File, Lake, Run, Set, Task

IdFile = Annotated[str | None, typer.Option("--file", metavar="FILE", help="An id on each line.")]


def refit(lake: Lake, run: Run = None) -> Task:
    """Train an evaluated model again, on all events."""
    from tailwise.jobs.training.refit import refit

    return Task(lambda context: [("refit", refit(context, run))], lake, run)


def publish(
    lake: Lake,
    run: Run = None,
    force: Annotated[bool, typer.Option("--force", help="Even if the gate refuses.")] = False,
) -> Task:
    """Make a model current, if it passes the gate."""
    from tailwise.jobs.operations.publish import publish

    return Task(lambda context: [("publish", publish(context, run, force))], lake, run)


def rollback(lake: Lake) -> Task:
    """Make the previous release current again."""
    from tailwise.jobs.operations.publish import roll_back

    return Task(lambda context: [("rollback", roll_back(context))], lake)


def block(
    lake: Lake,
    items: Annotated[list[str] | None, typer.Argument(metavar="[ITEM]...", help="None lists the blocks.")] = None,
    listed: IdFile = None,
    lift: Annotated[bool, typer.Option("--lift", help="Lift their blocks.")] = False,
) -> Task:
    """Keep items out of every list until that is lifted."""
    from tailwise.jobs.serving.live import block

    return Task(lambda context: [("block", block(context, _ids(items, listed, "item"), lift))], lake)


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


def status(lake: Lake) -> Task:
    """Show the runs, where each came from, and which is current."""
    from tailwise.jobs.operations.status import status

    return Task(lambda context: [("status", status(context.lake))], lake, writes=False)


def clean(lake: Lake) -> Task:
    """Join small files and delete those that no kept run needs."""
    from tailwise.jobs.operations.clean import clean

    return Task(lambda context: [("clean", clean(context))], lake)


def forget(
    lake: Lake,
    users: Annotated[list[str] | None, typer.Argument(metavar="[USER]...", help="Their ids in the log.")] = None,
    listed: IdFile = None,
) -> Task:
    """Remove users from every table and model."""
    from tailwise.jobs.operations.forget import forget

    return Task(lambda context: [("forget", forget(context, _ids(users, listed, "user")))], lake)


def withdraw(
    lake: Lake,
    named: Annotated[
        list[str] | None, typer.Argument(metavar="[DELIVERY]...", help="Ids, files or folders. None lists them.")
    ] = None,
) -> Task:
    """Take back a mistaken ingest."""
    from tailwise.jobs.operations.withdraw import withdraw

    return Task(lambda context: [("withdraw", withdraw(context, named or ()))], lake, writes=bool(named))


def export(
    lake: Lake,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty folder.")],
    run: Run = None,
) -> Task:
    """Write a model as ONNX; by default, the current one."""
    from tailwise.jobs.serving.export import export

    return Task(lambda context: [("export", export(context, out, run))], lake, run, writes=False)


def doctor(
    lake: Annotated[str, typer.Option("--lake", metavar="DIR", help="The lake, which need not exist yet.")] = ".",
) -> Task:
    """Check Java, the jars, the lake, Spark, Ray and the GPUs."""
    from tailwise.jobs.operations.doctor import doctor

    return Task(lambda context: [("doctor", doctor(context))], lake, writes=False)


def _ids(named: list[str] | None, file: str | None, role: Literal["item", "user"]) -> list[str]:
    from tailwise.jobs.serving.asking import read_ids

    return [*(named or ()), *(read_ids("--file", file, role) if file else ())]
