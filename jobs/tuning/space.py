"""Which settings a search tries."""

import json
import math
from itertools import product

from tailwise.jobs.config import Config, Tree, flattened
from tailwise.jobs.study_settings import Range, Value
from tailwise.pipelines.errors import InputError

Space = dict[str, tuple[Value, ...] | Range]
MOST_POINTS = 1000

_FIXED = (
    "train.select",
    "train.guard",
    "train.catalogue",
    "train.validation_share",
    "train.workers",
    "train.device",
    "model.fixed_knob",
)
_SMALL, _WEIGHT = Range(low=1e-4, high=0.1, log=True), Range(low=0.002, high=0.4, log=True)
_OF_METHOD = {
    "dcr": {"alpha": _WEIGHT, "beta": _WEIGHT, "gamma": _WEIGHT},
    "iid": {"orthogonality": _WEIGHT, "neutrality": _WEIGHT},
    "pid": {"alpha": _WEIGHT},
    "macr": {"alpha": _SMALL, "beta": _SMALL},
    "dice": {"weight": _WEIGHT, "discrepancy": _SMALL},
    "pd": {"gamma": _WEIGHT},
    "cause": {"pull": _SMALL},
}
_OF_SIMPLE = {
    "als": {
        "factors": Range(low=16, high=256, log=True),
        "ridge": Range(low=1.0, high=300.0, log=True),
        "confidence": Range(low=0.5, high=40.0, log=True),
    },
    "ease": {"ridge": Range(low=10.0, high=5000.0, log=True)},
    "itemknn": {"neighbours": Range(low=20, high=1000, log=True), "damping": Range(low=0.0, high=0.7)},
}


def space_of(config: Config) -> Space:
    """The config's own, or else the default for its model. Every value is checked now, before an engine starts."""
    space: Space = dict(config.tune.space) or _default(config)
    for key, values in space.items():
        if not key.startswith(("model.", "train.")) or key.startswith(_FIXED):
            raise InputError(f"tune.space: {key} cannot be searched; only settings of the model and its training can")
        if isinstance(values, Range) and config.tune.search != "optuna":
            raise InputError(f"tune.search={config.tune.search} needs tune.space to list the values of {key}")
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            if not trial_config(config, {key: value}).model.parts.learns:
                raise InputError("a model that learns nothing has no training to tune")
    return space


def listed_points(config: Config, space: Space) -> list[Tree]:
    """Of a grid, or of one key at a time with the others as the config has them."""
    lists = {key: values for key, values in space.items() if not isinstance(values, Range)}
    if config.tune.search == "each":
        own = dict(flattened(config.model_dump(mode="json")))
        points = [{key: own[key] for key in lists} | {key: value} for key in lists for value in lists[key]]
    elif (size := math.prod(map(len, lists.values()))) > MOST_POINTS:
        raise InputError(f"this grid has {size:,} points, and at most {MOST_POINTS:,} are run; use tune.search=optuna")
    else:
        points = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    return list({trial_config(config, point).model_dump_json(): point for point in points}.values())


def applied(config: Config, point: Tree) -> Config:
    return config.changed(*(f"{key}={json.dumps(value)}" for key, value in point.items()))


def trial_config(config: Config, point: Tree) -> Config:
    """A trial has one worker, which changes nothing as the batch size is global, and no re-ranker."""
    return applied(config, point).before_reranking().changed("train.workers=1")


def _default(config: Config) -> Space:
    if config.model.simple:
        own = _OF_SIMPLE[config.model.backbone] | {"recency": Range(low=0.0, high=1.5)}
        return {f"model.{config.model.backbone}.{key}": values for key, values in own.items()}
    space: Space = {"train.learning_rate": Range(low=5e-4, high=0.01, log=True)}
    if config.model.sequential:
        space["model.dropout"] = Range(low=0.1, high=0.5)
    else:
        space["train.weight_decay"] = Range(low=1e-7, high=1e-3, log=True)
    for section in (config.model.parts.section, config.model.parts.regulariser):
        space |= {f"model.{section}.{key}": values for key, values in _OF_METHOD.get(section or "", {}).items()}
    return space
