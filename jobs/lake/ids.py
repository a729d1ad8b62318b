"""Ids are hashes of what decides a result, so asking for the same thing again finds it.

Only settings that differ from the first release's defaults count, so an id means the same in every release.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree, merged
from tailwise.jobs.lake.upgrade import EARLIER_DEFAULTS

_DEFAULTS = Config().model_dump(mode="json")
_FIRST_DEFAULTS = merged(_DEFAULTS, EARLIER_DEFAULTS)
_VALIDATION_RULES = ("negatives", "weight_floor", "weight_exponent", "user_share", "new_users", "targets")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def chosen(config: Config, *sections: str) -> Tree:
    """The settings of these sections that count in an id."""
    return _differences(config.model_dump(mode="json", include=set(sections)), _FIRST_DEFAULTS)


def non_default(config: Config, *sections: str) -> Tree:
    """The settings of these sections that a config file has to name."""
    return _differences(config.model_dump(mode="json", include=set(sections)), _DEFAULTS)


def dataset_id(
    config: Config,
    events_version: int,
    impressions_version: int | None = None,
    random_version: int | None = None,
    fingerprints: Sequence[int] = (),
    explored: int = 0,
) -> str:
    """Name a view of a lake's tables. The deliveries' ``fingerprints`` tell it from another lake's."""
    shown: list[Any] = [] if impressions_version is None else [impressions_version]
    shown += [] if random_version is None else [{"random": random_version}]
    shown += [{"fingerprints": list(fingerprints)}] if fingerprints else []
    shown += [{"explored": explored}] if explored else []
    return digest(events_version, chosen(config, "filter", "split", "shards", "traffic", "worth"), *shown)


def propensity_settings(config: Config) -> Tree:
    return chosen(config, "popularity", "propensity")


def run_id(config: Config, dataset: str) -> str:
    settings = chosen(config, "seed", "exclude_seen", "popularity", "propensity", "model", "train", "evaluate")
    train = {key: value for key, value in settings.pop("train", {}).items() if key != "refit"}  # which comes after
    if train.get("warm_start") is False:  # which stored configs have in place of today's default
        del train["warm_start"]
    settings |= {"train": train} if train else {}
    rules = {key: value for key, value in settings.pop("evaluate", {}).items() if key in _VALIDATION_RULES}
    # The sections of other methods decide nothing, so all methods share one base run.
    parts = config.model.parts
    used = (
        parts.section,
        parts.regulariser,
        parts.reranker,
        *config.model.partners,
        *(["blend"] if config.model.blend.in_use else []),
    )
    model = {
        key: value for key, value in settings.pop("model", {}).items() if key in used or not isinstance(value, dict)
    }
    if model.get("sampler") == "auto" and parts.loss != "sampled_softmax":
        del model["sampler"]  # it then means uniform, as the first release's default did
    if plugins := {name: own for name, own in config.model.plugins.items() if name in config.model.entries}:
        model["plugins"] = plugins
    return digest(dataset, rules, model | {"loss": parts.loss}, settings)


def _differences(tree: Tree, defaults: Tree) -> Tree:
    return {
        key: _differences(value, defaults[key]) if isinstance(value, dict) and defaults[key] else value
        for key, value in tree.items()
        if value != defaults[key]
    }
