"""The rule that picks a setting. It sees validation figures only."""

from dataclasses import dataclass

import numpy as np

from tailwise.jobs.config.analysis import HIGHER_IS_FAIRER, CompareSettings

Point = dict[str, float]
"""A ``knob``, its accuracy by the name of each weighting, and its bias metrics."""


def mean_points(by_seed: list[list[Point]]) -> list[Point]:
    return [
        {name: float(np.mean([point[name] for point in at_knob])) for name in at_knob[0]} | {"knob": at_knob[0]["knob"]}
        for at_knob in zip(*by_seed, strict=True)
    ]


@dataclass(frozen=True)
class Rule:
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
        return self.accuracy(point) >= (1 - self.settings.budget) * self.accuracy(self.base)

    def _fairer(self, point: Point) -> bool:
        return self.gain(point) > 0 and self.gain(point) >= self.settings.least_gain * self.base[self.settings.bias]
