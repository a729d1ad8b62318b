"""The demo command: a simulated shop through every job, on one start of each engine."""

from collections.abc import Iterator
from pathlib import Path

from tailwise.jobs.compare import compare
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.jobs.report import report
from tailwise.jobs.run import run
from tailwise.jobs.simulate import simulate


def demo(context: Context, folder: Path) -> Iterator[tuple[str, Record]]:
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
