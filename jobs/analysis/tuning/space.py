"""Which settings a search tries, and what each trial reports."""

import math
from itertools import product
from typing import Any, NotRequired, TypedDict

from tailwise.jobs.config import Config
from tailwise.jobs.config.analysis import Range, Value
from tailwise.jobs.config.trees import Tree, flattened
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


class TrialReport(TypedDict):
    """A trial's state. Tune stops trials by ``epoch`` and ``best``. One that failed has only those and ``error``."""

    epoch: int
    best: float
    """The best epoch's validation figure."""
    error: NotRequired[str]
    latest: NotRequired[dict[str, Any]]
    """The fields of the newest ``Epoch``."""
    chosen: NotRequired[dict[str, Any]]
    """Likewise of the best."""
    fresh: NotRequired[bool]
    """Whether the newest has just been trained, rather than read from the lake."""


def space_of(config: Config) -> Space:
    """Give the config's space, or the default for its model. Every value is checked now, before an engine starts."""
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
    """List the points of a grid, or of one key at a time with the others as the config has them."""
    lists = {key: values for key, values in space.items() if not isinstance(values, Range)}
    if config.tune.search == "each":
        own = dict(flattened(config.model_dump(mode="json")))
        points = [{key: own[key] for key in lists} | {key: value} for key in lists for value in lists[key]]
    elif (size := math.prod(map(len, lists.values()))) > MOST_POINTS:
        raise InputError(f"this grid has {size:,} points, and at most {MOST_POINTS:,} are run; use tune.search=optuna")
    else:
        points = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    return list({trial_config(config, point).model_dump_json(): point for point in points}.values())


def trial_config(config: Config, point: Tree) -> Config:
    """Give a trial's config, with no re-ranker and one worker, which changes nothing as the batch size is global."""
    return config.updated(point).before_reranking().updated({"train.workers": 1})


def shown(value: object) -> str:
    """Write a setting's value in short."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _default(config: Config) -> Space:
    """Give the learning rate and one regularising setting of a neural model, and what each of its entries names."""
    model, space = config.model.first_stage, Space()
    if not model.simple:
        space["train.learning_rate"] = Range(low=5e-4, high=0.01, log=True)
        if model.sequential:
            space["model.dropout"] = Range(low=0.1, high=0.5)
        else:
            space["train.weight_decay"] = Range(low=1e-7, high=1e-3, log=True)
    for name, entry in model.entries.items():
        space |= {f"model.{model.key_of(name)}.{key}": Range(**span._asdict()) for key, span in entry.space.items()}
    return space
