"""Every job in order."""

import json
from collections.abc import Iterator
from dataclasses import replace

from tailwise.jobs import ids
from tailwise.jobs.auto import choose
from tailwise.jobs.context import Context
from tailwise.jobs.dataset import Dataset
from tailwise.jobs.evaluate import evaluate
from tailwise.jobs.ingest import ingest
from tailwise.jobs.lake import Record
from tailwise.jobs.publish import publish
from tailwise.jobs.recommend import everyone, item_lists, recommend
from tailwise.jobs.refit import refit
from tailwise.jobs.train import check_resources, train
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.files import find_log
from tailwise.recmodels.registry import RERANKERS


def run(
    context: Context, log: str | None, with_base: bool = False, publishes: bool = False, impressions: str | None = None
) -> Iterator[tuple[str, Record]]:
    """Each job's name and result, as it finishes.

    The base is the same config with no debiasing. It is shown when the lake holds it, and trained if ``with_base``.
    """
    check_resources(context.config)
    item_lists(context.config)
    if with_base and context.config.model.name == "none":
        raise InputError("--with-base needs a debiasing method to set beside the base")

    yield from prepare(context, log, impressions)
    context, choice = choose(context)
    if choice:
        yield "auto", choice
    base, model = replace(context, config=context.config.undebiased()), context.config.model
    if model.name != "none" and not with_base and (found := finished_base(base, context.dataset_id())):
        base, with_base = found, True
    with_base |= model.name in RERANKERS and not model.blend.in_use  # which train the base anyway
    if with_base:
        yield "base_train", train(base, final=False)
    yield "train", train(context)
    if with_base:
        yield "base_evaluate", evaluate(base)
    evaluation = evaluate(context)
    if context.config.train.refit:
        yield "refit", refit(context)
    yield "recommend", recommend(context)
    yield "evaluate", evaluation
    if publishes:
        yield "publish", publish(context)


def choose_and_train(context: Context) -> Iterator[tuple[str, Record]]:
    """The train command: the search's result, if the config names no model, and then the training's."""
    check_resources(context.config)
    context, choice = choose(context)
    if choice:
        yield "auto", choice
    yield "train", train(context)


def prepare(context: Context, log: str | None, impressions: str | None = None) -> Iterator[tuple[str, Record]]:
    """The Spark jobs. Without a log, they work on the events that the lake has."""
    if impressions is not None:
        find_log(impressions, context.config.input)
    if log is not None:
        yield "ingest", ingest(context, log)
    if impressions is not None:
        yield "impressions", ingest(context, impressions, impressions=True)
    dataset = Dataset(context)
    yield "popularity", dataset.popularity()
    yield "propensities", dataset.propensities()
    yield "shards", dataset.shards()
    if context.config.recommend.users == "all":
        served = Dataset(everyone(context))
        served.popularity()
        served.shards()
    context.engines.stop_spark()  # its memory is the workers' now


def finished_base(base: Context, dataset_id: str) -> Context | None:
    """Trained with any number of workers, since the batch size is global."""
    for row in base.lake.records("runs", dataset_id=dataset_id, status="done"):
        config = base.config.changed(f"train.workers={json.loads(row['config'])['train']['workers']}")
        if ids.run_id(config, dataset_id) == row["run_id"]:
            return replace(base, config=config)
    return None
