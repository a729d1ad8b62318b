"""What a config means in one lake: with no ``model`` key, it stands for the default model as that lake has it."""

import json
from dataclasses import replace
from typing import cast

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree, merged
from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore, runs, upgrade
from tailwise.jobs.lake.datasets import ShardsResult
from tailwise.jobs.training.searching import Found
from tailwise.recmodels.data.reactions import Traffic


def resolve_config(context: Context, run_id: str | None = None) -> Context:
    """Fill in what the config leaves open: from the run that is named, or else from the lake's choice of model.

    The config's own keys win, and resolving twice is harmless.
    """
    config = context.config
    if run_id is None:
        choice = lake_choice(context.lake) if config.automatic else None
        return context if choice is None else replace(context, config=tonight(context, choice["settings"]))
    row = runs.find_run(context.lake, run_id)
    if row is None or row["status"] != "done":
        return context
    stored = json.loads(row["config"])
    if config.automatic:
        config = chosen_config(config, {key: stored[key] for key in ("model", "train", "exclude_seen")})
    return replace(context, config=config.updated({"train.catalogue": stored["train"]["catalogue"]}))


def tonight(context: Context, settings: Tree) -> Config:
    """Give the config of the lake's choice. Once random traffic can choose, its item term replaces the prices."""
    config = context.config
    by_default = settings["model"].get("reranker") in ("prices", "penalty")
    if by_default and not config.train.refit and traffic_chooses(context):
        settings = merged(settings, {"model": {"reranker": "quality", "fixed_knob": None}})
    return chosen_config(config, settings)


def traffic_chooses(context: Context) -> bool:
    """Whether the config's dataset has been made, and has enough random traffic to choose by."""
    results = {key: cast(ShardsResult, step.result) for key, step in context.lake.steps("shards").items()}
    with_traffic = {key: result["traffic"] for key, result in results.items() if "traffic" in result}
    if not with_traffic or not (sizes := with_traffic.get(context.dataset_id())):
        return False
    return Traffic.of(**sizes["validation"], items=1, evidence=context.config.train.evidence).chooses


def chosen_config(config: Config, settings: Tree) -> Config:
    """Apply a choice's settings to the keys that the config leaves at their defaults."""
    return config.with_defaults(
        {key: value for key, value in settings.items() if key != "exclude_seen" or key not in config.model_fields_set}
    )


def lake_choice(lake: LakeStore) -> Found | None:
    """Give the newest search's result, or for a lake from before there were searches, its default model."""
    if steps := list(lake.steps("auto").values()):
        return cast(Found, steps[-1].result)
    stored = [] if lake.version("runs") is None else lake.read("runs")["config"].to_pylist()
    settings = upgrade.default_model(stored)
    return {"settings": settings} if settings else None
