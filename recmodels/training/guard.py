"""Choosing a knob: the best weighted accuracy among the values that keep plain accuracy within a budget.

A weighted metric alone is won by listing rare items blindly.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.evaluation.rates import SURE, Rates

SUMS = 5
"""Rows that ``knob_sums`` gives."""
LEAST_COVERAGE = 0.5
"""Lists that hold under this share of the items that the undebiased ones do are narrow, however well they are liked."""


def knob_sums(selected: Floats, weights: Floats, plain: Floats, knobs: Sequence[float]) -> Floats:
    """(SUMS, knobs) sums over users, which shards and workers add. Both figures are (knobs, users)."""
    changes = plain - plain[undebiased_at(knobs)]
    counted = np.full(len(knobs), weights.sum()), np.full(len(knobs), len(weights))
    return np.stack((selected @ weights, plain.sum(1), np.square(changes).sum(1), *counted))


def undebiased_at(knobs: Sequence[float]) -> int:
    """The place of the knob that debiases least."""
    return int(np.argmin(np.abs(knobs)))


def surely_liked(likes: Rates, knobs: Sequence[float]) -> list[int]:
    """Find the places of the knobs whose lists are surely liked more than those with the least debiasing."""
    at = undebiased_at(knobs)
    errors = np.linalg.norm(likes.influence - likes.influence[at], axis=1)
    return [int(place) for place in np.flatnonzero(likes.values - likes.values[at] > SURE * errors)]


@dataclass(frozen=True)
class KnobFigures:
    """Validation's figures at each knob."""

    knobs: Sequence[float]
    selected: Floats
    """The figure that ``train.select`` names."""
    plain: Floats
    errors: Floats
    """The standard error of the change in plain accuracy from the undebiased knob, paired by user."""

    @classmethod
    def of(cls, sums: Floats, knobs: Sequence[float]) -> "KnobFigures | None":
        """Work out the figures from sums over users, or give None if no user was evaluated."""
        selected, plain, squares, weight, users = sums
        if not users[0]:
            return None
        changes = (plain - plain[undebiased_at(knobs)]) / users
        variances = np.maximum(squares / users - changes**2, 0)
        return cls(knobs, selected / weight, plain / users, np.sqrt(variances / np.maximum(users - 1, 1)))

    @property
    def undebiased(self) -> float:
        return float(self.plain[undebiased_at(self.knobs)])

    @property
    def assured(self) -> Floats:
        """Plain accuracy less one standard error, so that luck on a few users lets no knob through."""
        return self.plain - self.errors

    def allowed(self, floor: float) -> list[int]:
        """The places of the knobs, from the least debiasing on, until one is not assured to reach the floor."""
        order = np.argsort(np.abs(self.knobs), kind="stable")
        return [int(place) for place in order[np.logical_and.accumulate(self.assured[order] >= floor)]]

    def choice(self, floor: float | None) -> int:
        """The place of the best knob, under the guard if there is a floor."""
        if floor is None:
            return int(np.argmax(self.selected))
        return max(self.allowed(floor), key=self.selected.__getitem__, default=undebiased_at(self.knobs))

    def best_liked(self, likes: Rates, floor: float | None, listed: Floats | None = None) -> int:
        """The place of the best-liked knob that the guard allows or that is surely liked more than no debiasing.

        The top like rate is partly luck, so the selected figure decides among those within one standard error of it.
        ``listed`` says how many distinct items each knob's lists hold. Narrow lists are not chosen.
        """
        allowed = range(len(self.knobs)) if floor is None else self.allowed(floor)
        places, at = [*allowed, *surely_liked(likes, self.knobs)], undebiased_at(self.knobs)
        places = [place for place in places if listed is None or listed[place] >= LEAST_COVERAGE * listed[at]] or [at]
        top = max(places, key=likes.values.__getitem__)
        reach = likes.values + np.linalg.norm(likes.influence - likes.influence[top], axis=1)
        level = [place for place in places if reach[place] >= likes.values[top]]
        return max(level, key=lambda place: (self.selected[place], likes.values[place]))
