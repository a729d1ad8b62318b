"""What a comparison finds, as it is stored and as ``--json`` gives it."""

from typing import NotRequired, TypedDict

from tailwise.jobs.config.trees import Tree
from tailwise.recmodels.evaluation.intervals import Interval

Point = dict[str, float]
"""A ``knob`` with its validation figures: accuracy by the name of each weighting, and the bias metrics.

In a comparison it also has ``first_seed``, the accuracy of the model that would ship; ``likes``, the smoothed like
rate, if random traffic chooses; and ``NAME_error``, the standard error of an accuracy's or that rate's change from the
base.
"""


class FigureOnTest(TypedDict):
    """One figure of a setting on test, over its seeds."""

    mean: float
    by_seed: list[float]
    change: Interval
    """Relative to the base."""
    p: float | None
    """Of the t-test over seeds."""
    top_list: NotRequired[Interval | None]
    """Of the smoothed like rate: the doubly robust like rate of the first seed's lists."""


class Standing(TypedDict):
    """How one candidate did: at each knob on validation, and at the chosen one on test."""

    name: str
    role: str
    knob_name: str | None
    run_ids: list[str]
    points: list[Point]
    chosen: Point
    test: dict[str, FigureOnTest]
    """By the names in a point."""
    qualifies: NotRequired[bool]


class Judgement(TypedDict):
    """Which candidate won, and how each did. The base comes first."""

    winner: str | None
    """None means to keep the base."""
    withdrawn: NotRequired[str | None]
    """What validation chose, if test contradicts it."""
    verdict: list[str]
    entries: list[Standing]


class EvaluatedUsers(TypedDict):
    """How many users were evaluated on test, and as how many they count when weighted."""

    evaluated: int
    effective: float


class Comparison(Judgement):
    """A judgement in a lake, with what it rests on. The report puts a single run in this form, without an id."""

    comparison_id: NotRequired[str]
    dataset_id: str
    settings: Tree
    users: EvaluatedUsers
