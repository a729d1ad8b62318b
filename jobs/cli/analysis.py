"""The commands that answer a question."""

from pathlib import Path
from typing import Annotated

import typer

from tailwise.jobs.cli.options import AnyLog, Lake, Run, Task

Best = Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Where to write the best config.")]


def compare(lake: Lake, log: AnyLog = None, out: Best = None) -> Task:
    """Find the lists that people like best."""
    from tailwise.jobs.analysis.compare import compare

    return Task(lambda context: compare(context, log, out), lake)


def tune(lake: Lake, log: AnyLog = None, out: Best = None) -> Task:
    """Search the training settings on validation."""
    from tailwise.jobs.analysis.tune import tune

    return Task(lambda context: tune(context, log, out), lake)


def audit(
    log: Annotated[str | None, typer.Argument(metavar="[LOG]", help="Default: what the lake has served.")] = None,
    shown: Annotated[
        list[str] | None, typer.Argument(metavar="[SHOWN]...", help="Tables of top lists or impressions.")
    ] = None,
    later: Annotated[str | None, typer.Option(metavar="LOG", help="Later events, to measure accuracy.")] = None,
    lake: Annotated[str | None, typer.Option("--lake", metavar="DIR", help="Keeps the result.")] = None,
) -> Task:
    """Measure the bias of any system's lists, or an A/B test."""
    from tailwise.jobs.analysis.audit import audit, audit_served

    if log is None:
        if lake is None or later is not None:
            raise typer.BadParameter("give a log and the lists to audit, or only --lake for those that it has served")
        return Task(audit_served, lake)
    return Task(
        lambda context: [("audit", audit(context, log, shown or [], later, keep=lake is not None))],
        lake or ".",
        writes=lake is not None,
    )


def report(
    lake: Lake,
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The HTML file to write.")],
    run: Run = None,
    comparison: Annotated[str | None, typer.Option(metavar="ID", help="Default: the lake's latest.")] = None,
    items: Annotated[Path | None, typer.Option(metavar="TABLE", help="Items' ids and titles.")] = None,
) -> Task:
    """Write a comparison, or one run beside its base, as a web page."""
    from tailwise.jobs.analysis.report import report

    return Task(lambda context: [("report", report(context, out, run, comparison, items))], lake, run, writes=False)


def diagnose(
    lake: Lake,
    run: Run = None,
    vectors: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own item vectors, CSV or Parquet.")] = None,
    fit: Annotated[str | None, typer.Option(metavar="NAME", help="Fit wmf, eals or itemae, and diagnose it.")] = None,
    picture: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw head and tail in 2-D.")] = None,
) -> Task:
    """Measure how much of popularity item vectors hold."""
    from tailwise.jobs.analysis.diagnose import diagnose

    return Task(lambda context: [("diagnose", diagnose(context, run, vectors, fit, picture))], lake, run, writes=False)


def simulate(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]) -> Task:
    """Write a simulated log whose truth is known."""
    from tailwise.jobs.preparation.simulate import simulate

    return Task(
        lambda context: [("simulate", simulate(context.config, context.engines, context.terminal, folder))],
        str(folder),
        writes=False,
    )
