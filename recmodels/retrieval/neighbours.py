"""The sparse sources: the items that go with a user's own, that follow them, and that sell near them now."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute import group
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, offsets_of, spans
from tailwise.recmodels.retrieval.base import CandidateSource, Evidence, Visit
from tailwise.recmodels.retrieval.links import Links, best_products, best_shares
from tailwise.recmodels.retrieval.past import Block, Past, faded
from tailwise.recmodels.retrieval.votes import CompiledVotes, PlainVotes

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_SHRINKAGE = 3.0
"""Added to an item's events, so that one chance meeting does not make a close neighbour."""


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
        self.others.zero_()
        self.weights.zero_()
        for items, found in self.linked(past):
            links = Ragged(np.arange(found.indptr[-1]), found.indptr.astype(np.int64))
            links = links.keep(found.indices[links.values] != items.start + links.rows)
            links = links.keep(links.places < self.links)
            at = torch.from_numpy(links.rows), torch.from_numpy(links.places)
            self.others[items][at] = torch.from_numpy(found.indices[links.values]).to(self.others)
            self.weights[items][at] = torch.from_numpy(found.data[links.values]).to(self.weights)
        for table in (self.others, self.weights) if past.shared else ():
            group.summed(table)

    def evidence(self, visit: Visit) -> Evidence:
        recent, says = visit.recent, self.says(visit.recent.ranks) * visit.weights[:, None]
        totals = torch.stack([recent.total(column) for column in says.unbind(1)], 1)
        rows, items, says = recent.rows, recent.items, says / totals[recent.rows]
        kind: type[PlainVotes | CompiledVotes] = PlainVotes
        if not torch.compiler.is_exporting():
            heard = says.any(1)
            rows, items, says = rows[heard], items[heard], says[heard]
            kind = CompiledVotes if says.device.type == "cpu" else PlainVotes
        return kind(recent.users, rows, items, says, self.others, self.weights, self.nominated)

    def take_over(self, earlier: Self, items: Ints, past: Past) -> None:
        known, places = torch.tensor(items >= 0), torch.full((earlier.size,), -1, dtype=torch.int32)
        rows = torch.tensor(items)[known]
        places[rows] = known.nonzero()[:, 0].int()
        others = places[earlier.others[rows]]
        self.others[known] = others.clamp(min=0).to(self.others)
        self.weights[known] = (earlier.weights[rows] * (others >= 0)).to(self.weights)

    def similarities(self, items: Tensor) -> Tensor:
        """Give the (items, catalogue) weights of these items' links."""
        rows = self.weights.new_zeros(len(items), len(self.weights))
        return rows.scatter_add_(1, self.others[items].long(), self.weights[items])

    @abstractmethod
    def linked(self, past: Past) -> Links:
        """Give each item's strongest links, with one to spare for that to itself."""

    @abstractmethod
    def says(self, ranks: Tensor) -> Tensor:
        """Give an event's say in each of two votes, by its place from the newest, which is 1."""


class Neighbours(_Linked):
    """The items that the same people take, by cosine. Old events count less."""

    links, nominated, prior = 80, 50, (0.1, 0.1, 0.1, 0.1)

    def linked(self, past: Past) -> Links:
        sums = np.zeros((2, past.size))
        for matrix in (block.matrix() for block in past.blocks()):
            sums += [np.bincount(matrix.indices, cells, past.size) for cells in (matrix.data, _damped(matrix))]
        counts, norms = past.total(sums)
        norms = (norms * (1 + _SHRINKAGE / np.maximum(counts, 1e-9))).astype(np.float32)

        def factors(block: Block) -> tuple["csr_matrix", "csr_matrix"]:
            matrix = block.matrix()
            matrix.data = np.sqrt(_damped(matrix) / norms[matrix.indices])
            return matrix, matrix

        return best_products(past, factors, self.links + 1)

    def says(self, ranks: Tensor) -> Tensor:
        return torch.stack((ranks**-0.25, 0.8**ranks * (ranks <= 30)), 1)


class Follows(_Linked):
    """The items that people take within a few events after an item."""

    links, nominated, prior = 40, 20, (0.05, 0.05, 0.05, 0.05)
    _STEPS = 5

    def linked(self, past: Past) -> Links:
        return best_shares(past, self._pairs, self._STEPS, _SHRINKAGE, self.links + 1)

    def _pairs(self, block: Block) -> "csr_matrix":
        """Give each item's row an entry for each event that follows it. The same item may come several times."""
        from scipy.sparse import csr_matrix

        events, weights = block.events, faded(block.ages).astype(np.float32)
        order = np.argsort(events.values, kind="stable")
        following = np.minimum(events.ages[order], self._STEPS)
        at, steps = spans(order + 1, following), spans(np.ones_like(order), following).astype(np.float32)
        offsets = offsets_of(np.bincount(events.values[order], following, block.size).astype(np.int64))
        cells = weights[at] / steps, events.values.astype(np.int32)[at], offsets.astype(np.int32)
        return csr_matrix(cells, (block.size, block.size))

    def says(self, ranks: Tensor) -> Tensor:
        return torch.stack((0.85**ranks * (ranks <= 30), 0.3**ranks * (ranks <= 3)), 1)


class Lately(Neighbours):
    """What an item's users have taken lately. Where a catalogue has many markets, that is each one's own trend."""

    links, nominated, prior = 50, 40, (0.05, 0.05, 0.05, 0.05)
    _HALF_LIFE, _OLDEST = 0.3, 2.0
    """In live spans."""
    _DAMPING = 0.2
    """A link is divided by its target's recent sales to this power."""

    def linked(self, past: Past) -> Links:
        sums = np.zeros((2, past.size))
        for block in past.blocks():
            sums += [np.bincount(own.indices, own.data, past.size) for own in self._factors(block)]
        users, sales = past.total(sums).astype(np.float32)
        divisors = users + 0.5, (sales + 0.1) ** self._DAMPING

        def factors(block: Block) -> tuple["csr_matrix", "csr_matrix"]:
            found = self._factors(block)
            for matrix, by_item in zip(found, divisors, strict=True):
                matrix.data /= by_item[matrix.indices]
            return found

        return best_products(past, factors, self.links + 1)

    def _factors(self, block: Block) -> tuple["csr_matrix", "csr_matrix"]:
        """Give all that each user has taken, and what they have taken lately."""
        ever = block.matrix()
        lately = block.matrix(lambda ages: np.exp2(-ages / self._HALF_LIFE) * (ages < self._OLDEST))
        ever.data, lately.data = _damped(ever), _damped(lately)
        return ever, lately


def _damped(matrix: "csr_matrix") -> Floats:
    """Give the cells, each divided by the root of how many its user has."""
    lengths = np.diff(matrix.indptr)
    return np.asarray(matrix.data / np.repeat(np.sqrt(lengths, dtype=np.float32), lengths))
