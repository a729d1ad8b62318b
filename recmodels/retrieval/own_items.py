"""A user's own history as a source. It is the only one that names repeats."""

import torch
from torch import Tensor

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.retrieval.base import Evidence, Visit
from tailwise.recmodels.retrieval.pair_sums import PairSums
from tailwise.recmodels.sources.base import Excluded
from tailwise.recmodels.sources.repeats import own_items

_HALF_LIVES = (1 / 8, 1.0, 4.0)
"""In live spans."""


class OwnItems(Evidence):
    """How often and how lately each user took each item. There is nothing to learn for that."""

    prior = (0.3, 0.2, 0.0, 0.1, 0.1, 0.0, 0.0, 0.0)

    def __init__(self, visit: Visit, size: int) -> None:
        events, ages = visit.events, visit.ages
        self._histories, ones = visit.histories, torch.ones_like(ages)
        self.newest = events.newest(size)
        """Marks each user's newest event with each of their items."""
        worth, lately = ones if events.worth is None else events.worth, [0.5 ** (ages / each) for each in _HALF_LIVES]
        values = [ones, worth, 1 / events.ranks, *lately, ages, ages * self.newest]
        self._sums = PairSums(events.users, size, events.rows, events.items, torch.stack(values, 1))

    def had(self, rows: Tensor, items: Tensor) -> Tensor:
        """Mark the pairs that are repeats."""
        return self._sums.at(rows, items)[:, 0] > 0

    def nominees(self, excluded: Excluded, n: int) -> Ragged:
        return own_items(self._histories, excluded)

    def features(self, rows: Tensor, items: Tensor) -> Tensor:
        """How often, by several measures; how long ago on average, and last; and whether the item is due."""
        times, worth, by_rank, fast, middle, slow, ages, last = self._sums.at(rows, items).unbind(1)
        mean_age = ages / times.clamp(min=1)
        gap = 2 * (mean_age - last).clamp(min=0) / (times - 1).clamp(min=1)
        found = worth + 0.01, by_rank + 1e-3, fast + 0.01, middle + 0.01, slow + 0.01
        return torch.stack((*found, mean_age + 0.01, last + 0.01, (last + 0.1) / (gap + 0.1)), 1).log()
