"""The commands that answer a question."""

from pathlib import Path
from typing import Annotated

import typer

from tailwise.jobs.cli.options import AnyLog, Best, Commands, Common, Lake, Log, Run

app = Commands()


@app.job
def compare(common: Common, lake: Lake, log: AnyLog = None, out: Best = None) -> None:
    """Find the lists that people like best."""
    from tailwise.jobs.analysis.compare import compare

    common.launch(lambda context: compare(context, log, out), lake)


@app.job
def tune(common: Common, lake: Lake, log: AnyLog = None, out: Best = None) -> None:
    """Search the training settings on validation."""
    from tailwise.jobs.analysis.tune import tune

    common.launch(lambda context: tune(context, log, out), lake)


@app.job
def audit(
    common: Common,
    log: Log,
    shown: Annotated[list[str], typer.Argument(metavar="SHOWN...", help="Tables of top lists or impressions.")],
    later: Annotated[str | None, typer.Option(metavar="LOG", help="Later events, to measure accuracy.")] = None,
    lake: Annotated[str | None, typer.Option("--lake", metavar="DIR", help="Keeps the result.")] = None,
) -> None:
    """Measure the bias of any system's lists, or an A/B test."""
    from tailwise.jobs.analysis.audit import audit

    common.launch(
        lambda context: [("audit", audit(context, log, shown, later, keep=lake is not None))],
        lake or ".",
        writes=lake is not None,
    )


@app.job
def report(
    common: Common,
    lake: Lake,
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The HTML file to write.")],
    run: Run = None,
    comparison: Annotated[str | None, typer.Option(metavar="ID", help="Default: the lake's latest.")] = None,
    items: Annotated[Path | None, typer.Option(metavar="TABLE", help="Items' ids and titles.")] = None,
) -> None:
    """Write a comparison, or one run beside its base, as a web page."""
    from tailwise.jobs.analysis.report import report

    common.launch(lambda context: [("report", report(context, out, run, comparison, items))], lake, run, writes=False)


@app.job
def diagnose(
    common: Common,
    lake: Lake,
    run: Run = None,
    vectors: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own item vectors, CSV or Parquet.")] = None,
    fit: Annotated[str | None, typer.Option(metavar="NAME", help="Fit wmf, eals or itemae, and diagnose it.")] = None,
    picture: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw head and tail in 2-D.")] = None,
) -> None:
    """Measure how much of popularity item vectors hold."""
    from tailwise.jobs.analysis.diagnose import diagnose

    common.launch(
        lambda context: [("diagnose", diagnose(context, run, vectors, fit, picture))], lake, run, writes=False
    )
