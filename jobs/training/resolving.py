"""What a config means in one lake: the model that a search chose there, or a run that the first release made."""

import json
from collections.abc import Callable
from dataclasses import replace

from tailwise.jobs.config import EARLIER_DEFAULTS, Config, from_first_release
from tailwise.jobs.config.trees import Tree, merged
from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore, Record, ids
from tailwise.recmodels.data.reactions import Traffic


def resolve_config(context: Context, run_id: str | None = None) -> Context:
    """The context in which to find or to use a run: the one named, or else the config's. Settling twice is harmless."""
    rows = {row["run_id"]: row for row in context.lake.records("runs", status="done")}
    stored = {key: json.loads(row["config"]) for key, row in rows.items()}
    if run_id is not None:
        return replace(context, config=_for_run(context.config, stored[run_id])) if run_id in stored else context
    context = with_choice(context)
    earlier = {key for key, tree in stored.items() if from_first_release(tree)}
    if not earlier:
        return context
    dataset_id = context.dataset_id()
    if ids.run_id(context.config, dataset_id) in rows:
        return context
    return as_first_release(context, lambda config: ids.run_id(config, dataset_id) in earlier)


def as_first_release(context: Context, found: Callable[[Config], bool]) -> Context:
    """Take the first release's defaults, if the lake holds what the same command made under them."""
    config = context.config.as_first_release()
    return replace(context, config=config) if not context.config.automatic and found(config) else context


def with_choice(context: Context) -> Context:
    """Take the lake's choice for a config that names no model. The config's own keys win."""
    choice = lake_choice(context.lake) if context.config.automatic else None
    return context if choice is None else replace(context, config=tonight(context, choice["settings"]))


def tonight(context: Context, settings: Tree) -> Config:
    """Give the config of a search's choice. Once random traffic can choose, its item term takes the penalty's place."""
    config = context.config
    if settings["model"].get("reranker") == "penalty" and not config.train.refit and traffic_chooses(context):
        settings = merged(settings, {"model": {"reranker": "quality", "fixed_knob": None}})
    return chosen_config(config, settings)


def traffic_chooses(context: Context) -> bool:
    """Whether the config's dataset has been made, and has enough random traffic to choose by."""
    steps = context.lake.steps("shards")
    if not any("traffic" in step.result for step in steps.values()) or not (step := steps.get(context.dataset_id())):
        return False
    sizes = step.result.get("traffic", {}).get("validation")
    return bool(sizes) and Traffic.of(**sizes, items=1, evidence=context.config.train.evidence).chooses


def chosen_config(config: Config, settings: Tree) -> Config:
    return config.with_defaults(
        {key: value for key, value in settings.items() if key != "exclude_seen" or key not in config.model_fields_set}
    )


def lake_choice(lake: LakeStore) -> Record | None:
    """The newest search's result. A lake in which the first release trained its default model keeps that model."""
    if steps := lake.records("steps", job="auto"):
        return dict(json.loads(max(steps, key=lambda step: step["finished_at"])["result"]))
    for row in lake.records("runs"):
        tree = json.loads(row["config"])
        if from_first_release(tree) and (tree["model"]["backbone"], tree["model"]["method"]) == ("sasrec", "dcr"):
            return {"settings": {"model": {}}}
    return None


def _for_run(config: Config, stored: Tree) -> Config:
    if config.automatic:
        config = chosen_config(config, {key: stored[key] for key in ("model", "train", "exclude_seen")})
    if from_first_release(stored):
        return config.with_defaults(EARLIER_DEFAULTS)
    return config.updated({"train": {"catalogue": stored["train"]["catalogue"]}})
