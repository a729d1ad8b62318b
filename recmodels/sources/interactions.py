"""The training events as a user-item matrix and as counts, in which an event can count less with age."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

NOW = 0.999
"""The quantile of times from which ages count, so that a few wrong clocks do not make all else old."""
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
        return np.bincount(self.events.values, self._weights(half_life_days), self.items).astype(np.float64)

    def _weights(self, half_life_days: float | None) -> Floats:
        times: Ints | None = self.events.times
        if half_life_days is None or times is None:
            return np.ones(len(self.events.values))
        ages = np.maximum(np.quantile(times, NOW) - times, 0) / 86_400
        return np.asarray(0.5 ** (ages / half_life_days))
