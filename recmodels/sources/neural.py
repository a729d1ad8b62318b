"""A trained network as a source. It encodes the catalogue once, and matches it with each block of users."""

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute.layers import lookup
from tailwise.recmodels.data.query import USER_BLOCK
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.debiasing.heads.base import Encoded, Head, UpperBound
from tailwise.recmodels.sources.base import ALL, Items, Rows, Scores, Source, finite


class Neural(Source):
    """A head, with its weights as they are now. Its item gates are the costs that its knob takes off."""

    vectors: Tensor

    @torch.no_grad()
    def __init__(self, head: Head) -> None:
        items = head.eval().encode_items()
        super().__init__(len(items.gates))
        self.head, self.costs, self.gated = head, items.gates, bool(items.gates.any())
        self.register_buffer("vectors", finite(items.vectors).detach())
        self._bounds: dict[tuple[int, int], UpperBound | None] = {}

    def scores(self, users: Tensor, histories: Ragged, lazy: bool = False) -> Scores:
        items = Encoded(self.vectors, self.costs)
        if not lazy:
            return _Matches(self, self.head.encode_users(users, histories, items))
        blocks = np.array_split(np.arange(len(users)), -(-len(users) // USER_BLOCK))
        found = [self.head.encode_users(users[rows], histories.take(rows), items) for rows in blocks]
        return _Matches(
            self, Encoded(torch.cat([own.vectors for own in found]), torch.cat([own.gates for own in found]))
        )

    def bound(self, block: slice) -> UpperBound | None:
        """Give the head's upper bound of the matches with a block of items, if it has one."""
        if (key := (block.start, block.stop)) not in self._bounds:
            self._bounds[key] = self.head.ceiling(self.vectors[block])
        return self._bounds[key]


def as_source(model: Head | Source) -> Source:
    return Neural(model) if isinstance(model, Head) else model


class _Matches(Scores):
    def __init__(self, source: Neural, users: Encoded) -> None:
        super().__init__(users.vectors.shape[0], source.size, users.vectors.device)
        self._source, self._users, self.gates = source, finite(users.vectors), users.gates if source.gated else None

    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        return self._source.head.match(self._users[rows], self._source.vectors[items])

    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        users = self._users[rows] if isinstance(rows, slice) else lookup(self._users, rows)
        return self._source.head.match(users, lookup(self._source.vectors, items))

    def ceiling(self, block: slice) -> Tensor | None:
        bound = self._source.bound(block)
        return None if bound is None else bound(self._users)

    def smooth(self, items: Tensor) -> Tensor:
        vectors = self._source.vectors[items]
        return torch.cat([self._source.head.match(some, vectors) for some in self._users.split(USER_BLOCK)])
