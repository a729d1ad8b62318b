"""The sparse sources: the items that go with a user's own, and those that follow them."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ragged, best_first, offsets_of
from tailwise.recmodels.retrieval.base import CandidateSource, Evidence, Visit
from tailwise.recmodels.retrieval.pair_sums import PairSums
from tailwise.recmodels.retrieval.past import Past
from tailwise.recmodels.sources.base import Excluded

if TYPE_CHECKING:
    from scipy.sparse import coo_matrix, csr_matrix

_LONGEST = 1000
"""Only so many of a user's newest items make pairs, so that a heavy user costs a bounded time."""
_HALF_LIFE = 6.0
"""In live spans."""
_LEAST_WEIGHT = 0.02
"""Even the oldest event places its item."""
_SHRINKAGE = 3.0
"""Added to an item's events, so that one chance meeting does not make a close neighbour."""


def decayed(past: Past) -> "csr_matrix":
    """Give a cell for each user and item taken, whose weight falls with its age. The weights have a mean of 1."""
    from scipy.sparse import csr_matrix

    events, at = past.events, past.newest[past.events.ages[past.newest] < _LONGEST]
    weights = np.maximum(0.5 ** (past.ages[at] / _HALF_LIFE), _LEAST_WEIGHT)
    weights *= 1 if events.worth is None else events.worth[at]
    places = events.rows[at].astype(np.int32), events.values[at].astype(np.int32)
    return csr_matrix((weights / weights.mean(), places), (len(events), past.size), dtype=np.float32)


class _Linked(CandidateSource):
    """Each item links to a few others, and a user's items vote along their links."""

    links: int
    nominated: int
    others: Tensor
    weights: Tensor

    def __init__(self, popularity: Popularity) -> None:
        super().__init__(popularity)
        size = self.size
        self.register_buffer("others", torch.zeros(size, self.links, dtype=torch.int32))
        self.register_buffer("weights", torch.zeros(size, self.links))

    def fit(self, past: Past) -> None:
        found = self.linked(past)
        real = (found.row != found.col) & (found.data > 0)
        rows, columns, values = found.row[real].astype(np.int64), found.col[real], found.data[real].astype(float)
        ranked = Ragged(best_first(rows, values), offsets_of(np.bincount(rows, minlength=past.size)))
        best = ranked.keep(ranked.places < self.links)
        at = torch.tensor(best.rows), torch.tensor(best.places)
        self.weights.zero_()
        self.others[at] = torch.tensor(columns[best.values]).to(self.others)
        self.weights[at] = torch.tensor(values[best.values]).to(self.weights)

    def evidence(self, visit: Visit) -> Evidence:
        recent, says = visit.recent, self.says(visit.recent.ranks) * visit.weights[:, None]
        totals = torch.stack([recent.total(column) for column in says.unbind(1)], 1)
        rows, items, says = recent.rows, recent.items, says / totals[recent.rows]
        if not torch.compiler.is_exporting():
            heard = says.any(1)
            rows, items, says = rows[heard], items[heard], says[heard]
        votes = (self.weights[items][:, :, None] * says[:, None]).flatten(0, 1)
        pairs = rows[:, None].expand(-1, self.links).flatten(), self.others[items].flatten().long()
        return _Votes(PairSums(recent.users, len(self.others), *pairs, votes), self.nominated)

    def similarities(self, items: Tensor) -> Tensor:
        """Give the (items, catalogue) weights of these items' links."""
        rows = self.weights.new_zeros(len(items), len(self.weights))
        return rows.scatter_add_(1, self.others[items].long(), self.weights[items])

    @abstractmethod
    def linked(self, past: Past) -> "coo_matrix":
        """Give the (items, items) weights, of which each row's greatest are kept."""

    @abstractmethod
    def says(self, ranks: Tensor) -> Tensor:
        """Give an event's say in each of two votes, by its place from the newest, which is 1."""


class Neighbours(_Linked):
    """The items that the same people take, by cosine. Old events count less."""

    links, nominated, prior = 80, 50, (0.1, 0.1, 0.1, 0.1)

    def linked(self, past: Past) -> "coo_matrix":
        from implicit.nearest_neighbours import all_pairs_knn

        matrix = decayed(past)
        counts, lengths = np.bincount(matrix.indices, matrix.data, past.size), np.diff(matrix.indptr)
        shares = matrix.data / np.sqrt(np.repeat(lengths, lengths))
        norms = np.bincount(matrix.indices, shares, past.size) * (1 + _SHRINKAGE / np.maximum(counts, 1e-9))
        matrix.data = np.sqrt(shares / norms[matrix.indices])
        return all_pairs_knn(matrix, self.links + 1, num_threads=torch.get_num_threads(), show_progress=False)

    def says(self, ranks: Tensor) -> Tensor:
        return torch.stack((ranks**-0.25, 0.8**ranks * (ranks <= 30)), 1)


class Follows(_Linked):
    """The items that people take within a few events after an item."""

    links, nominated, prior = 40, 20, (0.05, 0.05, 0.05, 0.05)
    _STEPS = 5

    def linked(self, past: Past) -> "coo_matrix":
        from scipy.sparse import coo_matrix

        events, weights = past.events, np.maximum(0.5 ** (past.ages / _HALF_LIFE), _LEAST_WEIGHT)
        total, after = coo_matrix((past.size, past.size), dtype=np.float32).tocsr(), events.ages
        for step in range(1, self._STEPS + 1):
            at = np.flatnonzero(after >= step)
            pairs = events.values[at], events.values[at + step]
            total += coo_matrix(((weights[at + step] / step).astype(np.float32), pairs), total.shape).tocsr()
        return total.multiply(1 / (total.sum(1) + _SHRINKAGE)).tocoo()

    def says(self, ranks: Tensor) -> Tensor:
        return torch.stack((0.85**ranks * (ranks <= 30), 0.3**ranks * (ranks <= 3)), 1)


class _Votes(Evidence):
    def __init__(self, sums: PairSums, nominated: int) -> None:
        self._sums, self._nominated = sums, nominated

    def nominees(self, excluded: Excluded, n: int) -> Ragged:
        return self._sums.best(excluded, max(n, self._nominated))

    def features(self, rows: Tensor, items: Tensor) -> Tensor:
        """Each vote by itself, and as a share of the user's greatest."""
        votes = self._sums.at(rows, items)
        return torch.cat((500 * votes, 10 * votes / (self._sums.greatest[rows] + 1e-9)), 1).add(1).log()
