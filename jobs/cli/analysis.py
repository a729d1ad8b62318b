"""The commands that answer a question."""

from pathlib import Path
from typing import Annotated

import typer

from tailwise.jobs.cli.options import AnyLog, Best, File, Json, Lake, Log, Preset, Run, Set, launch

app = typer.Typer()


@app.command()
def compare(
    lake: Lake,
    log: AnyLog = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    out: Best = None,
) -> None:
    """Find the lists that people like best."""
    from tailwise.jobs.analysis.compare import compare

    launch(lambda context: compare(context, log, out), lake, preset, file, sets, json)


@app.command()
def tune(
    lake: Lake,
    log: AnyLog = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    out: Best = None,
) -> None:
    """Search the training settings on validation."""
    from tailwise.jobs.analysis.tune import tune

    launch(lambda context: tune(context, log, out), lake, preset, file, sets, json)


@app.command()
def audit(
    log: Log,
    shown: Annotated[list[str], typer.Argument(metavar="SHOWN...", help="Tables of top lists or impressions.")],
    later: Annotated[str | None, typer.Option(metavar="LOG", help="Later events, to measure accuracy.")] = None,
    lake: Annotated[str | None, typer.Option("--lake", metavar="DIR", help="Keeps the result.")] = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
) -> None:
    """Measure the bias of any system's lists, or an A/B test."""
    from tailwise.jobs.analysis.audit import audit

    launch(
        lambda context: [("audit", audit(context, log, shown, later, keep=lake is not None))],
        *(lake or ".", preset, file, sets, json),
        writes=lake is not None,
    )


@app.command()
def report(
    lake: Lake,
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The HTML file to write.")],
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    run: Run = None,
    comparison: Annotated[str | None, typer.Option(metavar="ID", help="Default: the lake's latest.")] = None,
    items: Annotated[Path | None, typer.Option(metavar="TABLE", help="Items' ids and titles.")] = None,
) -> None:
    """Write a comparison, or one run beside its base, as a web page."""
    from tailwise.jobs.analysis.report import report

    launch(
        lambda context: [("report", report(context, out, run, comparison, items))],
        *(lake, preset, file, sets, json, run),
        writes=False,
    )


@app.command()
def diagnose(
    lake: Lake,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    run: Run = None,
    vectors: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own item vectors, CSV or Parquet.")] = None,
    fit: Annotated[str | None, typer.Option(metavar="NAME", help="Fit wmf, eals or itemae, and diagnose it.")] = None,
    picture: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw head and tail in 2-D.")] = None,
) -> None:
    """Measure how much of popularity item vectors hold."""
    from tailwise.jobs.analysis.diagnose import diagnose

    launch(
        lambda context: [("diagnose", diagnose(context, run, vectors, fit, picture))],
        *(lake, preset, file, sets, json, run),
        writes=False,
    )
