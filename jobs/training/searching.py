"""What a config with no ``model`` key stands for: the two-stage model, with the settings that its log calls for."""

import math
from typing import NotRequired, TypedDict

import numpy as np

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.run_data import RunData
from tailwise.recmodels.data.clock import duration
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.settings.two_stage import TWO_STAGE

_SAMPLE_EVENTS = 5_000_000
"""Shards hold users in the order of a hash, so the first few are a random sample."""
_FEWEST_REPEATS = 0.02
"""Below this share of validation's targets, repeats are never recommended."""


class Found(TypedDict):
    """The settings that a lake keeps for configs with no ``model`` key."""

    settings: Tree
    repeat_share: NotRequired[float]
    """Of validation's targets, those that their user had taken before."""
    turns_over: NotRequired[bool]
    """Whether the live span is shorter than the held-out parts, as items come and go so fast."""
    provisional: NotRequired[bool]
    """Whether the settings stand in until there are validation events to go by."""


class AutoResult(Found):
    """The model that a config with no ``model`` key stands for."""

    searched: bool
    """Whether this command looked at the log, rather than found an earlier choice."""
    model: str


def default_model(config: Config) -> Tree:
    """Give the settings of the default model that follow from the config alone."""
    auto = ids.non_default(config, "auto").get("auto", {})
    budget = {key: auto[key] for key in ("minutes", "sample_events") if key in auto}
    model = {"backbone": TWO_STAGE, "method": "none", "reranker": config.auto.reranker}
    return model | ({TWO_STAGE: budget} if budget else {})


def find_settings(data: RunData) -> Found:
    """Find how long the log's lists stay live, and whether its people repeat. Of test, only the times are read."""
    from tailwise.recmodels.fitting.cuts import turnover_hours

    config, shards, protocol = data.config, [], data.protocol(Part.VALIDATION)
    for shard in data.open_shards():
        shards.append(shard)
        if sum(len(each.parts) for each in shards) >= _SAMPLE_EVENTS:
            break
    asked = (cases for shard in shards for cases in protocol.cases(shard))
    counts = [(len(each.targets.values), len(each.targets.without(each.histories).values)) for each in asked]
    targets, new = np.sum([(0, 0), *counts], axis=0)
    found = Found(settings={"model": default_model(config)})
    if not targets:
        return {**found, "provisional": True}
    found["repeat_share"] = float(1 - new / targets)
    found["settings"]["exclude_seen"] = "mostly" if found["repeat_share"] >= _FEWEST_REPEATS else True
    events, parts = Ragged.concat([each.events for each in shards]), np.concatenate([each.parts for each in shards])
    if data.starts and events.times is not None and config.train.live_hours is None:
        longest = max(duration(events.keep(parts == part)) for part in data.starts if (parts == part).any()) / 3600
        whole = 24 * (longest // 24 + 1) if longest > 48 else math.floor(longest + 1)
        hours = min(turnover_hours(events.keep(parts == Part.TRAIN)) or whole, whole)
        found["settings"]["train"], found["turns_over"] = {"live_hours": float(hours)}, bool(hours < whole)
    return found
