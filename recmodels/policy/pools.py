"""Each user's best candidates, and the choice of a list among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, offsets_of, paired
from tailwise.recmodels.policy.rules import Quotas


@dataclass(frozen=True)
class Pools:
    items: Ragged
    """In each row, by falling score."""
    scores: Floats

    @classmethod
    def of(cls, users: int, rows: Ints, items: Ints, scores: Floats) -> "Pools":
        """Gather pairs that come in any order, and perhaps twice."""
        once = np.unique(paired(rows, items), return_index=True)[1]
        order = once[np.lexsort((-scores[once], rows[once]))]
        return cls(Ragged(items[order], offsets_of(np.bincount(rows[order], minlength=users))), scores[order])

    @classmethod
    def best(cls, scores: Tensor, size: int, values: Tensor | None = None) -> "Pools":
        """Take the items whose (users, items) scores are greatest, or whose ``values`` are. -inf is never taken."""
        columns = largest(scores if values is None else values, size)[1]
        found = scores.gather(1, columns)
        real = torch.isfinite(found).cpu().numpy()
        return cls.of(len(scores), real.nonzero()[0], columns.cpu().numpy()[real], found.double().cpu().numpy()[real])

    @classmethod
    def union(cls, users: int, parts: list[tuple[Ints, "Pools"]]) -> "Pools":
        """Join pools, each of which comes with the rows of its users."""
        rows = [np.arange(0), *(own[pools.items.rows] for own, pools in parts)]
        items = [np.arange(0), *(pools.items.values for _, pools in parts)]
        scores = [np.zeros(0), *(pools.scores for _, pools in parts)]
        return cls.of(users, np.concatenate(rows), np.concatenate(items), np.concatenate(scores))

    def priced(self, prices: Floats, stakes: Floats) -> Floats:
        """Give each pair's value: its score times its user's stake, less its item's price."""
        return self.scores * stakes[self.items.rows] - prices[self.items.values]

    def choose(self, k: int, values: Floats | None = None, quotas: Quotas | None = None) -> Bools:
        """Mark each user's list: the best by score or by ``values``, passing over an item whose group is full."""
        rows, chosen = self.items.rows, np.zeros(len(self.scores), dtype=bool)
        order = np.arange(len(rows))
        if values is not None and len(rows):
            order = np.argsort(rows * (np.ptp(values) + 1) - values, kind="stable")
        if quotas is None:
            chosen[order[self._places < k]] = True
            return chosen
        groups = quotas.groups.take(self.items.values[order])
        keys, cells = np.unique(paired(rows[groups.rows], groups.values), return_inverse=True)
        room, free = quotas.most[keys & 0xFFFFFFFF], np.ones(len(rows), dtype=bool)
        for _ in range(k):
            left = np.flatnonzero(free)
            first = np.ones(len(left), dtype=bool)
            first[1:] = rows[left[1:]] != rows[left[:-1]]
            picked = np.zeros(len(rows), dtype=bool)
            picked[left[first]] = True
            chosen[order[picked]], free[picked] = True, False
            room[cells[picked[groups.rows]]] -= 1
            free[groups.rows[room[cells] <= 0]] = False
        return chosen

    def lists(self, chosen: Bools) -> Lists:
        return Lists(self.items.keep(chosen), self.scores[chosen].astype(np.float32))

    @cached_property
    def _places(self) -> Ints:
        return self.items.places
