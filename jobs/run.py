"""Every job in order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, TypedDict

from tailwise.jobs.context import Context, Results
from tailwise.jobs.errors import JobError
from tailwise.jobs.evaluation.evaluate import evaluate
from tailwise.jobs.evaluation.placements import evaluate_placements
from tailwise.jobs.evaluation.results import EvaluateResult
from tailwise.jobs.lake.attributes import Role, attributes
from tailwise.jobs.lake.datasets import PopularityResult, PropensitiesResult, ShardsResult
from tailwise.jobs.lake.list_settings import written_settings
from tailwise.jobs.operations.erasing import erase_overdue
from tailwise.jobs.operations.forget import finish_forgetting
from tailwise.jobs.operations.nights import check_prometheus, record_night
from tailwise.jobs.operations.publish import PublishResult, publish
from tailwise.jobs.operations.recommend import lists_of_run
from tailwise.jobs.preparation.attribute_rows import NoIdColumnError
from tailwise.jobs.preparation.attributes import AttributesResult, describe, join_to_first_log, tried
from tailwise.jobs.preparation.collecting import JournalResult, collect_unless_begun
from tailwise.jobs.preparation.ingest import IngestResult, ingest
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.serving.asking import item_lists
from tailwise.jobs.serving.live import overlay, refresh
from tailwise.jobs.serving.policies import check_reach, check_rules
from tailwise.jobs.serving.results import RecommendResult
from tailwise.jobs.training.lookup import finished_base
from tailwise.jobs.training.preconditions import check_resources
from tailwise.jobs.training.refit import RefitResult, refit, served
from tailwise.jobs.training.searching import AutoResult
from tailwise.jobs.training.train import TrainResult, choose, train
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.files import find_log
from tailwise.recmodels.settings.registry import RERANKERS

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.placements import PlacementFigures


class RunResults(TypedDict, total=False):
    """The result of each job that ran, by the job's name."""

    items: AttributesResult
    users: AttributesResult
    ingest: IngestResult
    impressions: IngestResult
    random: IngestResult
    journal: JournalResult
    popularity: PopularityResult
    propensities: PropensitiesResult
    shards: ShardsResult
    auto: AutoResult
    base_train: TrainResult
    train: TrainResult
    base_evaluate: EvaluateResult
    refit: RefitResult
    recommend: RecommendResult
    evaluate: EvaluateResult
    placements: dict[str, "PlacementFigures"]
    publish: PublishResult


def run(
    context: Context,
    log: str | None,
    with_base: bool = False,
    publishes: bool = False,
    impressions: str | None = None,
    random: str | None = None,
    items: str | None = None,
    users: str | None = None,
) -> Results:
    """Run every job, and give each one's name and result as it finishes.

    The base is the same config with no debiasing. It is shown when the lake holds it, and trained if ``with_base``.
    """
    check_resources(context.config)
    item_lists(context.config)
    check_prometheus(context.config)
    if with_base and context.config.model.name == "none":
        raise InputError("--with-base needs a debiasing method to set beside the base")

    with in_step_with_the_lake(context):
        yield from described(context, items, users, lambda: _ingested(context, log, impressions, random))
        yield from _night(context, with_base, publishes, impressions, random)


@contextmanager
def in_step_with_the_lake(context: Context) -> Iterator[None]:
    """See to what a command that makes lists owes the lake: to forgotten users, and to the live lists if it fails."""
    finish_forgetting(context)
    erase_overdue(context)
    try:
        yield
    except (InputError, JobError):
        with suppress(Exception):  # on a full disk, say, this fails too, and would hide the cause
            refresh(context)
        raise
    refresh(context)


def _ingested(context: Context, log: str | None, *shown: str | None) -> Results:
    context.engines.expect_training()
    for path in filter(None, shown):
        find_log(path, context.config.input)
    if log is not None:
        yield "ingest", ingest(context, log)


def _night(context: Context, with_base: bool, publishes: bool, impressions: str | None, random: str | None) -> Results:
    yield from prepare(context, None, impressions, random, collect_unless_begun)
    context, choice = choose(context)
    if choice:
        yield "auto", choice
    base, model = replace(context, config=context.config.undebiased()), context.config.model
    shows_base = model.name != "none" and not model.ranks_candidates  # whose account says what spreading did
    if shows_base and not with_base and (found := finished_base(base, context.dataset_id())):
        base, with_base = found, True
    with_base |= shows_base and model.name in RERANKERS and not model.blend.in_use  # which train the base anyway
    if with_base:
        yield "base_train", train(base, final=False)
    yield "train", train(context)
    if with_base:
        yield "base_evaluate", evaluate(base)
    if context.config.train.refit:
        yield "refit", refit(context)
    lists, decision = lists_of_run(context, served(context), publishes)
    yield "recommend", lists
    yield "evaluate", (evaluation := evaluate(context))
    listed = written_settings(context.lake, lists["run_id"])
    if listed and (placements := evaluate_placements(context, evaluation["run_id"], listed)):
        yield "placements", placements
    if publishes:
        yield "publish", decision or publish(context)
    record_night(context, evaluation["run_id"])


def described(context: Context, items: str | None, users: str | None, ingested: Callable[[], Results]) -> Results:
    """Add the tables of attributes and the log, and check the rules against them before any long job.

    Stock must hold even if the log is refused, so the tables come first. A lake's first log must tell their ids.
    """
    lake, config = context.lake, context.config
    tables: dict[Role, str | None] = {"item": items, "user": users}
    if first := lake.version("items") is None:
        with suppress(NoIdColumnError):  # which the log may answer
            check_rules(config, *(tried(attributes(lake, role), path, role, config) for role, path in tables.items()))
        yield from ingested()
    yield from ((f"{role}s", describe(context, path, role)) for role, path in tables.items() if path)
    if items is not None:
        overlay(lake)
    join_to_first_log(lake)
    check_reach(config, attributes(lake, "item"), attributes(lake, "user"))
    yield from () if first else ingested()


def choose_and_train(context: Context) -> Results:
    """Settle the default model if the config names none, and then train."""
    check_resources(context.config)
    context, choice = choose(context)
    if choice:
        yield "auto", choice
    yield "train", train(context)
