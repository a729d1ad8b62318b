"""The rerank command: debiased lists from another system's scores, with nothing trained."""

from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from tailwise.jobs.analysis.compare import CompareResult, check_out, compare
from tailwise.jobs.analysis.report import ReportResult, report
from tailwise.jobs.analysis.reranking import base_config, check_request, choose_reranker
from tailwise.jobs.context import Context, Results
from tailwise.jobs.evaluation.evaluate import evaluate
from tailwise.jobs.evaluation.results import EvaluateResult
from tailwise.jobs.lake.deliveries import EVENTS
from tailwise.jobs.operations.publish import PublishResult, publish
from tailwise.jobs.operations.recommend import lists_of_run
from tailwise.jobs.preparation.attributes import AttributesResult
from tailwise.jobs.preparation.ingest import IngestResult, ingest, stamps_of
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.preparation.score_columns import GivenResult
from tailwise.jobs.preparation.scores import scores_source, store_scores
from tailwise.jobs.preparation.sources import LogSource
from tailwise.jobs.run import described, in_step_with_the_lake
from tailwise.jobs.serving.asking import item_lists
from tailwise.jobs.serving.results import RecommendResult
from tailwise.jobs.training.train import train
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.files import find_log


class RerankResults(TypedDict, total=False):
    """The result of each job that ran, by the job's name."""

    items: AttributesResult
    users: AttributesResult
    ingest: IngestResult
    later: IngestResult
    given: GivenResult
    compare: CompareResult
    evaluate: EvaluateResult
    report: ReportResult
    recommend: RecommendResult
    publish: PublishResult


def rerank(
    context: Context,
    log: str,
    scores: str,
    later: str | None = None,
    publishes: bool = False,
    out: Path | None = None,
    items: str | None = None,
    users: str | None = None,
) -> Results:
    """Write lists from the scores. ``later`` events, which the system has not seen, choose the re-ranker."""
    check_request(context.config, later is not None)
    check_out(out)
    if out and later is None:
        raise InputError("a report needs later events to measure the lists by")
    item_lists(context.config)
    source = scores_source(context, scores)
    afterwards = stamps_of(find_log(later, context.config.input)) if later else None
    with in_step_with_the_lake(context):
        yield from described(context, items, users, lambda: iter([("ingest", ingest(context, log))]))
        yield from _reranked(context, source, later, afterwards, publishes, out)


def _reranked(
    context: Context,
    source: LogSource,
    later: str | None,
    afterwards: dict[str, str] | None,
    publishes: bool,
    out: Path | None,
) -> Results:
    held: list[str] = []
    if later and afterwards:
        yield "later", ingest(context, later)
        deliveries = EVENTS.standing(context.lake).items()
        held = sorted(key for key, each in deliveries if each.files.items() <= afterwards.items())
        if not any(each.events for key, each in deliveries if key in held):
            raise InputError(f"the log already holds the events of {later}, so they cannot judge what it led to")
    yield "given", (given := store_scores(context, source))

    context = replace(context, config=base_config(context.config, given["scores_id"], given["per_user"], held))
    chosen, comparison = choose_reranker(context.config, lambda: dict(compare(context))["compare"])
    if comparison:
        yield "compare", comparison
    else:
        list(prepare(context, None))
    context = replace(context, config=chosen)
    run_id = train(context)["run_id"]
    if held and not comparison:
        yield "evaluate", evaluate(context)
    lists, decision = lists_of_run(context, run_id, publishes)
    yield "recommend", lists
    if out:
        yield "report", report(context, out, None if comparison else run_id, comparison and comparison["comparison_id"])
    if publishes:
        yield "publish", decision or publish(context, run_id)
