"""Reactions: what users made of items that they were shown with a known probability."""

from dataclasses import dataclass, replace

import numpy as np

from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, spans

VALIDATION_FOLDS = (0, 1, 2, 3)
"""These reactions choose. Whatever learns from them is judged on each fold by what it learned from the others."""
TEST_FOLD = 4
ENOUGH_LIKES = 200
"""With fewer in validation, random traffic is too thin to choose by."""
_DEPTH = 17
"""Times items / likes. The weights then hold about as many likes whatever the traffic, enough to tell lists apart."""
_LEAST_DEPTH = 10
_PRIOR_ROWS = 8
"""A user's like rate is shrunk as if they also had this many rows at everyone's."""


@dataclass(frozen=True)
class Reactions:
    """A row for each user of a shard. The arrays go with ``items.values``, whose order says nothing of the labels."""

    items: Ragged
    liked: Floats
    """1 or 0."""
    propensities: Floats
    """The probability that the slot showed the item."""
    folds: Ints

    def take(self, rows: Ints) -> "Reactions":
        return self._at(self.items.take(rows), spans(self.items.offsets[rows], self.items.lengths[rows]))

    def keep(self, mask: Bools) -> "Reactions":
        return self._at(self.items.keep(mask), mask)

    def renumbered(self, numbers: Ints) -> "Reactions":
        return replace(self, items=Ragged(numbers[self.items.values], self.items.offsets))

    def user_rates(self, like_rate: float) -> Floats:
        """For each reaction, estimate its user's like rate from their other reactions."""
        rows = self.items.rows
        others = np.bincount(rows, self.liked, len(self.items))[rows] - self.liked
        return np.asarray((others + _PRIOR_ROWS * like_rate) / (self.items.lengths[rows] - 1 + _PRIOR_ROWS))

    def _at(self, items: Ragged, index: Ints | Bools) -> "Reactions":
        return Reactions(items, self.liked[index], self.propensities[index], self.folds[index])


@dataclass(frozen=True)
class Traffic:
    """What is known of all the reactions of a dataset, from its validation folds."""

    like_rate: float
    depth: float
    """In the smoothed like rate, an item at rank r weighs exp(−r / depth)."""
    chooses: bool
    """Whether the smoothed like rate chooses epochs, knobs and verdicts."""

    @classmethod
    def of(cls, rows: int, likes: int, items: int, evidence: str = "auto") -> "Traffic":
        chooses = evidence == "random" or (evidence == "auto" and likes >= ENOUGH_LIKES)
        return cls((likes + 0.5) / (rows + 1), max(_LEAST_DEPTH, _DEPTH * items / max(likes, 1)), chooses)
