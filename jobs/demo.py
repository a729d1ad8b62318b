"""The demo command: a simulated shop through every job, on one start of each engine."""

from pathlib import Path

from tailwise.jobs.analysis.compare import compare
from tailwise.jobs.analysis.report import report
from tailwise.jobs.context import Context, Results
from tailwise.jobs.preparation.simulate import simulate
from tailwise.jobs.run import run


def demo(context: Context, folder: Path) -> Results:
    """Simulate a shop in the folder, unless it has one, and then compare, run and report on it."""
    context.engines.expect_training()
    shop = folder / "shop"
    if not shop.exists():
        yield "simulate", simulate(context.config, context.engines, context.terminal, shop)
    log, results = str(shop / "log"), {}
    for job, result in compare(context, log):
        results[job] = result
        if job != "compare":
            yield job, result
    yield from ((job, result) for job, result in run(context, log, with_base=True) if job not in results)
    yield "compare", results["compare"]
    yield "report", report(context, folder / "report.html", comparison_id=results["compare"]["comparison_id"])
