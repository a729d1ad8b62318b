"""The refit job: an evaluated run's training once more, on all events, with what validation chose for it."""

from dataclasses import replace

from tailwise.jobs.config.trees import Tree
from tailwise.jobs.context import Context
from tailwise.jobs.lake import ids, runs
from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.training import lookup
from tailwise.jobs.training.train import TrainResult, train
from tailwise.pipelines.errors import InputError


class RefitResult(TrainResult):
    """A refit's own run, and the evaluated run that it repeats."""

    refit_of: str


def refit(context: Context, run_id: str | None = None) -> RefitResult:
    """Train the named run, or the config's, on a dataset that holds nothing out."""
    parent, whole = _whole(context, run_id)
    dataset = Dataset(whole)
    for job in (dataset.popularity, dataset.propensities, dataset.shards):
        job()
    context.engines.stop_spark()
    context.once("refit", ids.run_id(whole.config, dataset.id), {}, lambda: {"of": parent})
    return {**train(whole, final=False), "refit_of": parent}


def served(context: Context, run_id: str | None = None) -> str:
    """Find the run to recommend from: the one named, or else the config's, or with ``train.refit`` its refit."""
    if run_id or not context.config.train.refit:
        return lookup.trained(context, run_id).run_id
    _, whole = _whole(context, None)
    row = runs.find_run(context.lake, ids.run_id(whole.config, whole.dataset_id()))
    if row is None or row["status"] != "done":
        raise InputError("train.refit is set, so run `tailwise refit` first")
    return str(row["run_id"])


def _whole(context: Context, run_id: str | None) -> tuple[str, Context]:
    """Give the evaluated run's id, and the context of its refit."""
    parent = lookup.trained(context, run_id)
    lake, config = context.lake, parent.config
    if not config.split.hold_out:
        raise InputError(f"run {parent.run_id} held nothing out, so there is nothing to refit it on")
    row, learner = runs.finished_run(lake, parent.run_id, ""), runs.first_stage(lake, parent.run_id)
    start = runs.starts(lake).get(learner["run_id"], False)
    settings: Tree = {"split.hold_out": False, "train.refit": False}
    settings |= {} if start else {"train.replay": None}
    if not config.model.ranks_candidates:
        settings |= {"train.warm_start": start, "train.epochs": learner["best_epoch"]}
    for model, chosen in ((config.model, row), (config.before_reranking().model, learner)):
        if model.knob:
            settings[f"model.{model.knob}"] = [chosen["knob"]]
    return parent.run_id, replace(context, config=config.updated(settings))
