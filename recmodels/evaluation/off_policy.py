"""Off-policy estimates of the like rate of lists that were never shown, from items that were."""

import math
from dataclasses import dataclass, field

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.evaluation.intervals import Estimate, Interval, Means, z_score

_FEWEST_ROWS = 10


@dataclass
class OffPolicy:
    """The sums over logged rows from which a like rate is estimated. Shards add them."""

    plain: Means = field(default_factory=Means.empty)
    direct: Means = field(default_factory=Means.empty)
    residual: Means = field(default_factory=Means.empty)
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

    def snips(self) -> Interval | None:
        """Give the self-normalised IPS estimate (Swaminathan and Joachims 2015). None if no listed item was shown."""
        return self._interval(self.plain[0])

    def doubly_robust(self) -> Interval | None:
        """Give the reward model's figure plus the self-normalised mean of its errors (Dudík et al. 2014)."""
        return self._interval(self.direct[0] + self.residual[0])

    def rows_needed(self, precision: float) -> int | None:
        """Count the rows of such traffic that put the estimate within this share of itself. None with no like."""
        rate = self.plain[0].value
        if not 0 < rate < 1:
            return None
        return math.ceil((z_score() / precision) ** 2 * (1 - rate) / rate * self.rows / self.effective_size)

    def _interval(self, rate: Estimate) -> Interval | None:
        if not self.squared_weights:
            return None
        value, error = float(np.clip(rate.value, 0, 1)), rate.error
        if self.effective_size < _FEWEST_ROWS:
            return Interval(value=value, low=None, high=None)
        # Wilson's interval, at the size that the error implies: rates are often near 0, where a symmetric one fails.
        size = (
            value * (1 - value) / error**2 if 0 < self.plain[0].value < 1 and value and error else self.effective_size
        )
        pull = z_score() ** 2 / size
        centre, half = value + pull / 2, math.sqrt(pull * value * (1 - value) + pull**2 / 4)
        return Interval(value=value, low=(centre - half) / (1 + pull), high=(centre + half) / (1 + pull))
