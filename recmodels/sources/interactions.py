"""The training events as a user-item matrix and as counts, in which an event can count less with age."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tailwise.recmodels.data.clock import DAY, present, trusted_times
from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.ragged import Floats, Ragged

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_LOUDEST = 10
"""In the counts, a user's events with one item weigh at most as much as so many new ones."""
_LEAST_WEIGHT = 1e-3
"""Even the oldest event places its item."""


class Interactions:
    """All training events, in memory."""

    def __init__(self, shards: Iterable[Shard], items: int) -> None:
        self.events, self.items = Ragged.concat([shard.train for shard in shards]), items

    def matrix(self, half_life_days: float | None) -> "csr_matrix":
        """A cell per user and item taken, with the weight of its newest event times its greatest worth.

        The weights have a mean of 1.
        """
        from scipy.sparse import csr_matrix

        events = self.events
        cells, from_the_end = np.unique(events.pairs[::-1], return_index=True)
        weights = np.maximum(self._weights(half_life_days)[::-1][from_the_end], _LEAST_WEIGHT)
        if events.worth is not None:
            most = np.zeros(len(cells))
            np.maximum.at(most, np.searchsorted(cells, events.pairs), events.worth)
            weights *= most
        places = (cells >> 32).astype(np.int32), (cells & 0xFFFFFFFF).astype(np.int32)
        return csr_matrix((weights / weights.mean(), places), (len(events), self.items), dtype=np.float32)

    def counts(self, half_life_days: float | None) -> Floats:
        """Count each item's events. No user can make an item a bestseller by taking it again and again."""
        pairs, at = np.unique(self.events.pairs, return_inverse=True)
        weights = np.minimum(np.bincount(at, self._weights(half_life_days)), _LOUDEST)
        return np.bincount(pairs & 0xFFFFFFFF, weights, self.items).astype(np.float64)

    def _weights(self, half_life_days: float | None) -> Floats:
        if half_life_days is None or self.events.times is None:
            return np.ones(len(self.events.values))
        ages = np.maximum(present(self.events) - trusted_times(self.events), 0) / DAY
        return np.asarray(0.5 ** (ages / half_life_days))
