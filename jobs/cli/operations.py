"""The commands that release a model and look after a lake."""

from pathlib import Path
from typing import Annotated

import typer

from tailwise.jobs.cli.options import File, Json, Lake, Preset, Run, Set, launch

app = typer.Typer()


@app.command()
def refit(
    lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False, run: Run = None
) -> None:
    """Train an evaluated model again, on all events."""
    from tailwise.jobs.training.refit import refit

    launch(lambda context: [("refit", refit(context, run))], lake, preset, file, sets, json, run)


@app.command()
def publish(
    lake: Lake,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    run: Run = None,
    force: Annotated[bool, typer.Option("--force", help="Even if the gate refuses.")] = False,
) -> None:
    """Make a model current, if it passes the gate."""
    from tailwise.jobs.operations.publish import publish

    launch(lambda context: [("publish", publish(context, run, force))], lake, preset, file, sets, json, run)


@app.command()
def rollback(lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
    """Make the previous release current again."""
    from tailwise.jobs.operations.publish import roll_back

    launch(lambda context: [("rollback", roll_back(context))], lake, preset, file, sets, json)


@app.command()
def block(
    lake: Lake,
    items: Annotated[list[str] | None, typer.Argument(metavar="[ITEM]...", help="None lists the blocks.")] = None,
    listed: Annotated[str | None, typer.Option("--file", metavar="FILE", help="An id on each line.")] = None,
    lift: Annotated[bool, typer.Option("--lift", help="Lift their blocks.")] = False,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
) -> None:
    """Keep items out of every list until that is lifted."""
    from tailwise.jobs.serving.live import block
    from tailwise.jobs.serving.recommend import read_ids

    launch(
        lambda c: [("block", block(c, [*(items or ()), *(read_ids("--file", listed) if listed else ())], lift))],
        *(lake, preset, file, sets, json),
    )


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


@app.command()
def status(lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
    """Show the runs, where each came from, and which is current."""
    from tailwise.jobs.operations.status import status

    launch(lambda context: [("status", status(context.lake))], lake, preset, file, sets, json, writes=False)


@app.command()
def clean(lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
    """Join small files and delete those that no kept run needs."""
    from tailwise.jobs.operations.clean import clean

    launch(lambda context: [("clean", clean(context))], lake, preset, file, sets, json)


@app.command()
def forget(
    lake: Lake,
    users: Annotated[list[str] | None, typer.Argument(metavar="[USER]...", help="Their ids in the log.")] = None,
    listed: Annotated[str | None, typer.Option("--file", metavar="FILE", help="An id on each line.")] = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
) -> None:
    """Remove users from every table and model."""
    from tailwise.jobs.operations.forget import forget
    from tailwise.jobs.serving.recommend import read_ids

    launch(
        lambda context: [
            ("forget", forget(context, [*(users or ()), *(read_ids("--file", listed) if listed else ())]))
        ],
        *(lake, preset, file, sets, json),
    )


@app.command()
def withdraw(
    lake: Lake,
    named: Annotated[
        list[str] | None, typer.Argument(metavar="[DELIVERY]...", help="Ids, files or folders. None lists them.")
    ] = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
) -> None:
    """Take back a mistaken ingest."""
    from tailwise.jobs.operations.withdraw import withdraw

    launch(lambda c: [("withdraw", withdraw(c, named or ()))], lake, preset, file, sets, json, writes=bool(named))


@app.command()
def export(
    lake: Lake,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty folder.")],
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    run: Run = None,
) -> None:
    """Write a model as ONNX; by default, the current one."""
    from tailwise.jobs.serving.export import export

    launch(lambda context: [("export", export(context, out, run))], lake, preset, file, sets, json, run, writes=False)


@app.command()
def doctor(
    lake: Annotated[str, typer.Option("--lake", metavar="DIR", help="The lake, which need not exist yet.")] = ".",
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
) -> None:
    """Check Java, the jars, the lake, Spark, Ray and the GPUs."""
    from tailwise.jobs.operations.doctor import doctor

    launch(lambda context: [("doctor", doctor(context))], lake, preset, file, sets, json, writes=False)
