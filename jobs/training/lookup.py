"""Finding the run that a config describes, with its inputs."""

import json
from dataclasses import replace

from tailwise.jobs.context import Context
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.lake.runs import finished_run, run_rows, versions_of
from tailwise.jobs.training.resolving import resolve_config
from tailwise.recmodels.data.dataset import Part


def pinned(context: Context, run_id: str, dataset_id: str, versions: dict[str, int]) -> RunInputs:
    """Give the inputs of a run that reads these versions of a dataset's tables."""
    shards = context.shards_of(dataset_id)
    sizes = shards["shards"], shards["user_rows"]
    dataset = context.popularity_of(dataset_id)
    dates = {Part.VALIDATION: dataset["validation_from"], Part.TEST: dataset["test_from"]}
    starts = {part: time for part, time in dates.items() if time is not None and dataset["split"] == "time"}
    run = RunInputs(context.lake, context.config, run_id, dataset_id, versions, *sizes)
    return replace(run, traffic=shards.get("traffic"), starts=starts)


def latest_inputs(context: Context) -> RunInputs:
    """Give the inputs of the config's run, at the versions that the earlier jobs wrote."""
    dataset_id, weights = context.dataset_id(), ids.propensity_settings(context.config)
    versions = {
        "events": context.events_version(),
        "item_popularity": context.popularity_of(dataset_id)["version"],
        "propensities": context.result_of("propensities", dataset_id, weights)["version"],
        "sequences": context.shards_of(dataset_id)["version"],
    }
    return pinned(context, ids.run_id(context.config, dataset_id), dataset_id, versions)


def trained(context: Context, run_id: str | None = None) -> RunInputs:
    """Give the inputs of a finished run: the one named, or else the one that the config describes."""
    context = resolve_config(context, run_id)
    run_id = run_id or _on_either_device(context)
    row = finished_run(context.lake, run_id, "no model has been trained with these settings on the latest events")
    return pinned(context, run_id, row["dataset_id"], versions_of(row))


def _on_either_device(context: Context) -> str:
    """Give the id of the config's run, or if only that is done, of the same run on the other device."""
    dataset_id, config = context.dataset_id(), context.config
    other = config.updated({"train.device": "cuda" if config.train.device == "cpu" else "cpu"})
    done = {row["run_id"] for row in run_rows(context.lake, dataset_id=dataset_id, status="done")}
    own, others = (ids.run_id(each, dataset_id) for each in (config, other))
    return others if others in done and own not in done else own


def finished_base(base: Context, dataset_id: str) -> Context | None:
    """Find the base's run, trained with any number of workers, since the batch size is global."""
    for row in run_rows(base.lake, dataset_id=dataset_id, status="done"):
        config = base.config.updated({"train.workers": json.loads(row["config"])["train"]["workers"]})
        if ids.run_id(config, dataset_id) == row["run_id"]:
            return replace(base, config=config)
    return None
