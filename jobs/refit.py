"""The refit job: an evaluated run's training once more, on all events, with what validation chose for it."""

import json
from dataclasses import replace

from tailwise.jobs import ids, runs
from tailwise.jobs.context import Context
from tailwise.jobs.dataset import Dataset
from tailwise.jobs.lake import Record
from tailwise.jobs.train import train
from tailwise.pipelines.errors import InputError


def refit(context: Context, run_id: str | None = None) -> Record:
    parent, whole = _whole(context, run_id)
    dataset = Dataset(whole)
    for job in (dataset.popularity, dataset.propensities, dataset.shards):
        job()
    context.engines.stop_spark()
    context.once("refit", ids.run_id(whole.config, dataset.id), {}, lambda: {"of": parent})
    return train(whole, final=False) | {"refit_of": parent}


def served(context: Context, run_id: str | None = None) -> str:
    """The run to recommend from: the one named, or else the config's, or with ``train.refit`` its refit."""
    if run_id or not context.config.train.refit:
        return runs.trained(context, run_id).run_id
    _, whole = _whole(context, None)
    row = runs.find_run(context.lake, ids.run_id(whole.config, whole.dataset_id()))
    if row is None or row["status"] != "done":
        raise InputError("train.refit is set, so run `tailwise refit` first")
    return str(row["run_id"])


def _whole(context: Context, run_id: str | None) -> tuple[str, Context]:
    """The evaluated run's id, and the context of its refit."""
    parent = runs.trained(context, run_id)
    lake, config = context.lake, parent.config
    if not config.split.hold_out:
        raise InputError(f"run {parent.run_id} held nothing out, so there is nothing to refit it on")
    row, learner = runs.finished_run(lake, parent.run_id, ""), runs.first_stage(lake, parent.run_id)
    start = runs.starts(lake).get(learner["run_id"], False)
    settings = ["split.hold_out=false", "train.refit=false", f"train.warm_start={json.dumps(start)}"]
    settings += [f"train.epochs={learner['best_epoch']}"]
    for model, chosen in ((config.model, row), (config.before_reranking().model, learner)):
        settings += [f"model.{model.knob}=[{chosen['knob']!r}]"] if model.knob else []
    return parent.run_id, replace(context, config=config.changed(*settings))
