"""An index of the items that one model may list, at one value of its knob."""

from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.query import USER_BLOCK
from tailwise.recmodels.data.ragged import Bools, Floats, Ragged, best_first
from tailwise.recmodels.index.cells import Cells, cells_of
from tailwise.recmodels.index.surrogate import Surrogate, factorised
from tailwise.recmodels.sources.base import Excluded, Scores, lists_of

_LIKELY = 200
"""The sample's top so many stand for the items that lists come from."""
_LEAST_OPEN = 1 / 16
"""A search takes more items by the share that its users may not see, up to this limit."""
_NOMINEES = 64
"""For each cell that is searched, a source names so many items. Even a weak vote can lift an item into a list."""


@dataclass(frozen=True)
class Index:
    """Finds nearly the best items of a large catalogue, by looking for each user in only ``probes`` of its cells.

    What no index can follow, such as an item's neighbours, a user's own items and new items, the sources name
    themselves. All candidates are then scored exactly.
    """

    items: Tensor
    surrogate: Surrogate
    cells: Cells
    probes: int = 1
    priced: bool = False
    """Whether the cells' last column holds each item's price."""

    @classmethod
    @torch.no_grad()
    def of(cls, sample: Scores, closed: Bools) -> "Index":
        """Build it from the scores of some hundred users, for the items that are not ``closed``."""
        items, generator = torch.tensor(np.flatnonzero(~closed)), torch.Generator().manual_seed(0)
        nothing = Ragged(np.arange(0), np.zeros(sample.users + 1, dtype=np.int64))
        listed = torch.tensor(sample.best(Excluded(nothing, torch.tensor(closed)), _LIKELY).items.values)
        times = torch.searchsorted(items, listed).bincount(minlength=len(items))
        weights = times.sqrt() / times.sqrt().sum() + 1 / len(items)  # half for what lists hold, and half for all
        likely = (torch.empty(len(items)).exponential_(generator=generator) / weights).argsort()
        surrogate, vectors = factorised(sample.smooth, items, likely)
        return cls(items, surrogate, cells_of(vectors, likely))

    def at(self, prices: Floats) -> "Index":
        column = torch.tensor(-prices).float()[self.items]
        return replace(self, cells=self.cells.with_column(column), priced=True) if column.any() else self

    def best(self, scores: Scores, excluded: Excluded, k: int) -> Lists:
        found = self._candidates(scores, excluded, k * (2 + self.probes // 64))  # more, if the surrogate is at fault
        candidates = torch.full((scores.users, int(found.lengths.max(initial=k))), -1)
        candidates[found.rows, found.places] = torch.from_numpy(found.values)
        blocks = torch.arange(scores.users).split(USER_BLOCK)
        exact = torch.cat([scores.pairs(candidates[rows].clamp(min=0), rows) for rows in blocks])
        best, order = exact.masked_fill_(candidates < 0, -torch.inf).topk(k)
        return lists_of(best, candidates.gather(1, order))

    def to_bytes(self) -> bytes:
        tensors = {"items": self.items, "probes": torch.tensor(self.probes)} | vars(self.surrogate) | vars(self.cells)
        return save({name: tensor.contiguous() for name, tensor in tensors.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Index":
        found = load(content)
        surrogate, cells = ([found[field.name] for field in fields(part)] for part in (Surrogate, Cells))
        return cls(found["items"], Surrogate(*surrogate), Cells(*cells), int(found["probes"]))

    def _candidates(self, scores: Scores, excluded: Excluded, n: int) -> Ragged:
        closed = np.zeros(scores.size, dtype=bool) if excluded.closed is None else excluded.closed.numpy()
        items, users = self.items.numpy(), F.pad(self.surrogate.users(scores.smooth), (0, int(self.priced)), value=1)
        wanted = int(n / max(1 - closed[items].mean(), _LEAST_OPEN)) + excluded.own.lengths
        places = self.cells.search(users, self.probes, wanted)
        found = Ragged(items[places.values], places.offsets).keep(places.values >= 0)
        found = found.keep(~closed[found.values]).without(excluded.own)
        found = found.keep(found.places < n)
        for named in (nominees := scores.nominees(excluded, n + _NOMINEES * self.probes)):
            named = named.keep(~closed[named.values])
            named = Ragged(named.values[best_first(named.rows, scores.at(named))], named.offsets)
            found = found.joined(named.keep(named.places < n))
        return found.distinct() if nominees else found
