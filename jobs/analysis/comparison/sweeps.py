"""A candidate's figures: on validation at every value of its knob, and on test at the chosen one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from tailwise.jobs.analysis.comparison.results import Point
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.evaluation.intervals import Estimate, Interval

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.measure import Measurement

_PAIRED = ("none", "ipw", "likes", "items_hit", "discoveries", "repeats")
"""The figures whose changes have standard errors, paired by user."""


class Sweep(TypedDict):
    """One run on validation at each of its knobs, in the form in which a lake stores it."""

    points: list[Point]
    influence: dict[str, list[list[float]]]
    """For each paired figure, its ``stored_influence`` at each knob."""


@dataclass(frozen=True)
class Evidence:
    """One run's figures on test, named as in a point."""

    run_id: str
    figures: dict[str, Estimate]
    top_list: Interval | None = None
    """Under random traffic, the doubly robust like rate of its lists."""


@dataclass(frozen=True, eq=False)
class Setting:
    """A candidate at one value of its knob, with its validation figures as means over its seeds."""

    knob: float
    figures: dict[str, Estimate]
    first_seed: float = 0.0
    """The protected accuracy of the first seed, whose model would ship."""

    @classmethod
    def from_point(cls, point: Point) -> "Setting":
        """Read back ``point``. The errors are then those of changes from the base alone."""
        figures = {name: Estimate(value, np.array([point.get(f"{name}_error", 0)])) for name, value in point.items()}
        return cls(point["knob"], figures, point.get("first_seed", 0))

    def value(self, name: str) -> float:
        return self.figures[name].value

    def point(self, base: "Setting") -> Point:
        """Give the figures as they are stored, with the standard errors of their changes from the base."""
        errors = {
            f"{name}_error": (own - base.figures[name]).error for name, own in self.figures.items() if name in _PAIRED
        }
        values = {name: own.value for name, own in self.figures.items()}
        return {"knob": self.knob, **values, "first_seed": self.first_seed, **errors}


def sweep_of(measured: "Measurement", knobs: Sequence[float]) -> Sweep:
    """Put a measurement at these knobs into its stored form."""
    if not measured.has_cases:
        raise InputError("no user has both a history and a new validation item; check the split settings")
    estimates = [measured.estimates(place) for place in range(len(knobs))]
    influence = {
        name: [each[name].stored_influence() for each in estimates] for name in _PAIRED if name in estimates[0]
    }
    return Sweep(points=measured.points(knobs), influence=influence)


def settings_of(by_seed: Sequence[Sweep], protected: str) -> list[Setting]:
    """Average a candidate's seeds at each knob. ``protected`` names the accuracy that the rule guards."""

    def estimate(sweep: Sweep, place: int, name: str) -> Estimate:
        value, influence = sweep["points"][place][name], sweep["influence"].get(name)
        return Estimate.from_stored(value, influence[place]) if influence else Estimate(value)

    def figures(place: int, first: Point) -> dict[str, Estimate]:
        names = (name for name in first if name != "knob")
        return {name: Estimate.mean([estimate(sweep, place, name) for sweep in by_seed]) for name in names}

    points = enumerate(by_seed[0]["points"])
    return [Setting(first["knob"], figures(place, first), first[protected]) for place, first in points]
