"""Weighted means over users, kept so that shards can add them and two can be compared with a standard error."""

from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.data.sampling import fixed_uniform

BUCKETS = 128
SURE = 1.96
"""Standard errors on each side of a 95% interval."""
_STREAM = 3


@dataclass(frozen=True)
class Rates:
    """Several means at once, as at each knob. A user falls in the same bucket for every model."""

    sums: Floats
    """(2, means, BUCKETS): of weight × value, and of weight."""

    @classmethod
    def empty(cls, means: int = 1) -> "Rates":
        return cls(np.zeros((2, means, BUCKETS)))

    def __add__(self, other: "Rates") -> "Rates":
        return Rates(self.sums + other.sums)

    def count(self, users: Ints, values: Floats, weights: Floats) -> None:
        """Add observations. ``values`` and ``weights`` are (observations,) or (means, observations)."""
        buckets = (fixed_uniform(users, _STREAM, 1)[:, 0] * BUCKETS).astype(np.int64)
        for sums, terms in zip(self.sums, (weights * values, weights), strict=True):
            for total, row in zip(sums, np.broadcast_to(terms, (len(sums), len(users))), strict=True):
                total += np.bincount(buckets, row, BUCKETS)

    @property
    def weights(self) -> Floats:
        return np.asarray(self.sums[1].sum(1))

    @property
    def values(self) -> Floats:
        """The means, which are 0 where nothing was counted."""
        return np.asarray(self.sums[0].sum(1) / np.where(self.weights > 0, self.weights, 1))

    @property
    def influence(self) -> Floats:
        """(means, BUCKETS) shares of each mean's error. The norm of a row, or of a difference, is a standard error."""
        totals, weights = self.sums
        return np.asarray(
            (totals - self.values[:, None] * weights) / np.where(self.weights > 0, self.weights, 1)[:, None]
        )
