"""The rules that pick a setting. They see validation figures only."""

from dataclasses import dataclass

import numpy as np

from tailwise.jobs.config.analysis import HIGHER_IS_FAIRER, CompareSettings
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.evaluation.intervals import z_score

Point = dict[str, float]
"""A ``knob``, its accuracy by the name of each weighting, and its bias metrics.

In a comparison it also has ``first_seed``, the accuracy of the model that would ship; ``likes``, the smoothed like
rate, if random traffic chooses; and ``NAME_error``, the standard error of each of those figures' change from the base.
"""

_TRIFLE = 0.01
"""A gain of less than this share is none, however sure: a knob of 0 differs from the base by rounding alone."""


class SweptPoint(Point):
    """A point that also knows how its like rate's error goes with any other's. Only its figures are stored."""

    influence: Floats | None = None


def mean_points(by_seed: list[list[Point]]) -> list[Point]:
    return [
        {name: float(np.mean([point[name] for point in at_knob])) for name in at_knob[0]} | {"knob": at_knob[0]["knob"]}
        for at_knob in zip(*by_seed, strict=True)
    ]


def _within(point: Point, base: Point, loss: float) -> bool:
    """Whether the first seed, whose model ships, loses no more than this share against the base's."""
    return point.get("first_seed", 0) >= (1 - loss) * base.get("first_seed", 0)


@dataclass(frozen=True)
class Rule:
    """The least biased setting within an accuracy budget."""

    settings: CompareSettings
    base: Point

    def accuracy(self, point: Point) -> float:
        return point[self.settings.accuracy.weighting]

    def gain(self, point: Point) -> float:
        """How much less biased than the base, in the metric's own units."""
        change = point[self.settings.bias] - self.base[self.settings.bias]
        return change if self.settings.bias in HIGHER_IS_FAIRER else -change

    def qualifies(self, point: Point) -> bool:
        return self._affordable(point) and self._fairer(point)

    def best(self, points: list[Point]) -> Point:
        """The least biased that qualifies. Failing that, the nearest miss, to show what a gain would cost."""
        if qualified := list(filter(self.qualifies, points)):
            return max(qualified, key=lambda point: (self.gain(point), self.accuracy(point)))
        return max(points, key=lambda point: (self._fairer(point), self.accuracy(point)))

    def _affordable(self, point: Point) -> bool:
        budget = self.settings.budget
        return self.accuracy(point) >= (1 - budget) * self.accuracy(self.base) and _within(point, self.base, budget)

    def _fairer(self, point: Point) -> bool:
        return self.gain(point) > 0 and self.gain(point) >= self.settings.least_gain * self.base[self.settings.bias]


class LikesRule(Rule):
    """The setting that people like best, by the best estimate that there is, with plain accuracy as the guard."""

    @property
    def objective(self) -> str:
        return "likes" if "likes" in self.base else self.settings.liked_by

    def accuracy(self, point: Point) -> float:
        return point["none"]

    def gain(self, point: Point) -> float:
        return point[self.objective] - self.base[self.objective]

    def qualifies(self, point: Point) -> bool:
        """Whether it is surely better. Where random traffic leans its way but cannot tell, the log may."""
        sure = self._surely_better(point, self.objective)
        if self.guarded(point):
            return sure or (self._surely_better(point, self.settings.liked_by) and self.gain(point) > 0)
        return sure and self.objective == "likes" and self.settings.traffic_lifts_guard

    def best(self, points: list[Point]) -> Point:
        """The best liked that qualifies. Failing that, the best within the guard, or else the most accurate.

        The top like rate is partly luck, so the log decides among those within one standard error of it.
        """
        if qualified := list(filter(self.qualifies, points)):
            top = max(qualified, key=self.gain)
            level = [point for point in qualified if self.gain(point) >= self.gain(top) - _error_between(point, top)]
            return max(level, key=lambda point: (point[self.settings.liked_by], self.gain(point)))
        guarded = list(filter(self.guarded, points))
        return max(guarded, key=self.gain) if guarded else max(points, key=self.accuracy)

    def guarded(self, point: Point) -> bool:
        """Whether plain accuracy, less one standard error of its change, keeps to the guard."""
        guard = self.settings.guard
        return point["none"] - point["none_error"] >= (1 - guard) * self.base["none"] and _within(
            point, self.base, guard
        )

    def _surely_better(self, point: Point, name: str) -> bool:
        return point[name] - self.base[name] > max(z_score() * point[f"{name}_error"], _TRIFLE * self.base[name])


def _error_between(*points: Point) -> float:
    """Give the standard error of the difference of two points' like rates, or 0 where that is not known."""
    one, other = (point.influence if isinstance(point, SweptPoint) else None for point in points)
    return 0.0 if one is None or other is None else float(np.linalg.norm(one - other))


def rule_of(settings: CompareSettings, base: Point) -> Rule:
    return (LikesRule if settings.rule == "likes" else Rule)(settings, base)
