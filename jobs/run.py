"""Every job in order."""

from collections.abc import Iterator
from dataclasses import replace

from tailwise.jobs import ids, runs
from tailwise.jobs.context import Context
from tailwise.jobs.dataset import Dataset
from tailwise.jobs.evaluate import evaluate
from tailwise.jobs.ingest import ingest
from tailwise.jobs.lake import Record
from tailwise.jobs.recommend import recommend
from tailwise.jobs.train import check_resources, train
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.registry import RERANKERS


def run(context: Context, log: str, with_base: bool = False) -> Iterator[tuple[str, Record]]:
    """Each job's name and result, as it finishes.

    The base is the same config with no debiasing. It is shown when the lake holds it, and trained if ``with_base``.
    """
    check_resources(context.config)
    base = replace(context, config=context.config.undebiased())
    debiased = context.config.model.name != "none"
    if with_base and not debiased:
        raise InputError("--with-base needs a debiasing method to set beside the base")

    yield "ingest", ingest(context, log)
    dataset = Dataset(context)
    yield "popularity", dataset.popularity()
    yield "propensities", dataset.propensities()
    yield "shards", dataset.shards()
    context.engines.stop_spark()  # its memory is the workers' now

    base_run = runs.find_run(context.lake, ids.run_id(base.config, dataset.id))
    with_base |= debiased and base_run is not None and base_run["status"] == "done"
    with_base |= context.config.model.name in RERANKERS  # which train the base anyway
    if with_base:
        yield "base_train", train(base)
    yield "train", train(context)
    if with_base:
        yield "base_evaluate", evaluate(base)
    evaluation = evaluate(context)
    yield "recommend", recommend(context)
    yield "evaluate", evaluation
