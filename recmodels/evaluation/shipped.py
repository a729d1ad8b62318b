"""A recommender's finished lists as subjects to measure, so that what is measured is what ships."""

from dataclasses import replace

import numpy as np

from tailwise.recmodels.bulk import UserPart
from tailwise.recmodels.data.query import Query
from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.evaluation.cases import UserBlock
from tailwise.recmodels.evaluation.subjects import Listed, Scored
from tailwise.recmodels.recommender import Recommender


class Shipped:
    """The lists of a part's users, whose histories end where the held-out events begin.

    ``users`` and ``items`` join the dataset's numbers to the part's: they are the number of each of the part's users
    in the dataset, and that of each of the dataset's items in the recommender's catalogue, or -1.
    """

    def __init__(self, part: UserPart, users: Ints, items: Ints) -> None:
        self._part, self._users, self._order = part, users, np.argsort(users)
        self._in_dataset = np.full(len(part.recommender.catalogue), -1)
        self._in_dataset[items[items >= 0]] = np.flatnonzero(items >= 0)
        values = part.recommender.values
        self._values = None if values is None else np.append(values, 0)[items]

    def model(self, scored: Scored | None = None) -> Listed:
        """Give the model's lists, after the rules, floors, caps and exploring."""
        allocated = self._part.lists().items if self._part.request.exposure else None
        return Listed(lambda block, k: self._lists(self._part.recommender, block, k, allocated), scored, self._values)

    def unspread(self) -> Listed:
        """Give the lists at a knob of 0, under the same rules and with as much exploring, but no floor or cap."""
        return self._unallocated(self._part.recommender.at(0))

    def bestsellers(self) -> Listed:
        """Give the bestsellers, under the same rules and with as much exploring. They keep to no floor or cap."""
        return self._unallocated(self._part.recommender.of_bestsellers())

    def _unallocated(self, recommender: Recommender) -> Listed:
        return Listed(lambda block, k: self._lists(recommender, block, k, None), values=self._values)

    def _lists(self, recommender: Recommender, block: UserBlock, k: int, allocated: Ragged | None) -> Ragged:
        """A list that is measured past its own length goes on with the next best items that keep the rules."""
        rows = self._order[np.searchsorted(self._users, block.numbers, sorter=self._order)]
        query = _with_own_draws(self._part.query.take(rows), int(rows[0]))
        by_length = recommender.depends_on_length(query)
        if allocated is None and not by_length:
            lists = recommender.lists(replace(query, k=k)).items
        else:
            lists = recommender.lists(query).items if allocated is None else allocated.take(rows)
            if k > query.k:
                lists = lists.joined(recommender.lists(replace(query, k=k, exploring=None)).items.without(lists))
        return Ragged(self._in_dataset[lists.values], lists.offsets).keep(lists.places < k)


def _with_own_draws(query: Query, number: int) -> Query:
    exploring = query.exploring and replace(query.exploring, seed=(*query.exploring.seed, number))
    return replace(query, exploring=exploring)
