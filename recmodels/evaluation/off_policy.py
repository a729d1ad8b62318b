"""Off-policy estimates of the like rate of lists that were never shown, from items that were."""

import math
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.evaluation.rates import SURE, Rates


class Estimate(TypedDict):
    """A like rate and its 95% interval, which is None with too few rows."""

    value: float
    low: float | None
    high: float | None


_FEWEST_ROWS = 10


@dataclass
class OffPolicy:
    """Sums over logged rows, which shards add."""

    plain: Rates = field(default_factory=Rates.empty)
    direct: Rates = field(default_factory=Rates.empty)
    residual: Rates = field(default_factory=Rates.empty)
    squared_weights: float = 0.0

    def count(self, users: Ints, liked: Floats, weights: Floats, of_shown: Floats, of_list: Floats) -> None:
        """Add rows. A weight is the item's probability under the lists over its logged one.

        A reward model gives ``of_shown``, for the row's item, and ``of_list``, its mean over the user's list.
        """
        self.plain.count(users, liked, weights)
        self.direct.count(users, of_list, np.ones(len(users)))
        self.residual.count(users, liked - of_shown, weights)
        self.squared_weights += float(weights @ weights)

    def __add__(self, other: "OffPolicy") -> "OffPolicy":
        rates = self.plain + other.plain, self.direct + other.direct, self.residual + other.residual
        return OffPolicy(*rates, self.squared_weights + other.squared_weights)

    @property
    def rows(self) -> int:
        return round(float(self.direct.weights[0]))

    @property
    def effective_size(self) -> float:
        """Kish's: as many equally weighted rows would give an estimate as steady."""
        return float(self.plain.weights[0] ** 2 / self.squared_weights) if self.squared_weights else 0.0

    def snips(self) -> Estimate | None:
        """Give the self-normalised IPS estimate (Swaminathan and Joachims 2015). None if no listed item was shown."""
        return self._estimate(self.plain)

    def doubly_robust(self) -> Estimate | None:
        """Give the reward model's figure plus the self-normalised mean of its errors (Dudík et al. 2014)."""
        return self._estimate(self.direct, self.residual)

    def rows_needed(self, precision: float) -> int | None:
        """Count the rows of such traffic that put the estimate within this share of itself. None with no like."""
        rate = float(self.plain.values[0])
        if not 0 < rate < 1:
            return None
        return math.ceil((SURE / precision) ** 2 * (1 - rate) / rate * self.rows / self.effective_size)

    def _estimate(self, *terms: Rates) -> Estimate | None:
        if not self.squared_weights:
            return None
        value = float(np.clip(sum(term.values[0] for term in terms), 0, 1))
        error = float(np.linalg.norm(sum(term.influence for term in terms)))
        if self.effective_size < _FEWEST_ROWS:
            return Estimate(value=value, low=None, high=None)
        # Wilson's interval, at the size that the error implies: rates are often near 0, where a symmetric one fails.
        size = value * (1 - value) / error**2 if 0 < self.plain.values[0] < 1 and value else self.effective_size
        pull = SURE**2 / size
        centre, half = value + pull / 2, math.sqrt(pull * value * (1 - value) + pull**2 / 4)
        return Estimate(value=value, low=(centre - half) / (1 + pull), high=(centre + half) / (1 + pull))
