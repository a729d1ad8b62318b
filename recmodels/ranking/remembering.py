"""Remembering users' candidates and their scores, so that their second kind of list costs little."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.ragged import BESIDE, Ragged
from tailwise.recmodels.ranking.ranked import Ranked
from tailwise.recmodels.sources.base import ALL, Excluded, Items, Rows, Scores, Source

_MOST_PAIRS = 12_000_000
"""Once it holds so many, which is about 250 MB, the memory takes no further users."""


@dataclass
class _Known:
    """Of one block of users."""

    pairs: Tensor
    """Rising, and ended by one that nobody asks for."""
    scores: Tensor
    nominees: dict[Hashable, Ragged] = field(default_factory=dict)


_MEMORY: ContextVar[dict[Hashable, _Known] | None] = ContextVar("memory", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """Have this thread work nothing out twice inside the block. No model may change meanwhile."""
    before = _MEMORY.set({})
    try:
        yield
    finally:
        _MEMORY.reset(before)


def remembered(model: Source, histories: Ragged, ranked: Callable[[], Ranked]) -> Scores:
    """Give a block's scores, which call ``ranked`` only for what the memory lacks, if there is one."""
    if torch.compiler.is_exporting() or (memory := _MEMORY.get()) is None:
        return ranked()
    arrays = (getattr(histories, name) for name in ("values", "offsets", *BESIDE))
    key, device = (model, *(own is None or own.tobytes() for own in arrays)), model.costs.device
    if key not in memory:
        if sum(len(own.pairs) for own in memory.values()) >= _MOST_PAIRS:
            return ranked()
        memory[key] = _Known(torch.tensor([len(histories) * model.size], device=device), torch.zeros(1, device=device))
    return _Remembered(histories, model.size, memory[key], cache(ranked))


class _Remembered(Scores):
    shortlists = True

    def __init__(self, histories: Ragged, size: int, known: _Known, ranked: Callable[[], Ranked]) -> None:
        super().__init__(len(histories), size, known.pairs.device)
        self._histories, self._known, self._ranked = histories, known, ranked

    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        return self._ranked().of(items, rows)

    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        known, owners = self._known, torch.arange(self.users, device=self.device)[rows][:, None].expand_as(items)
        wanted = owners * self.size + items
        at = torch.searchsorted(known.pairs, wanted)
        found, new = known.scores[at], known.pairs[at] != wanted
        if new.any():
            found[new] = scores = self._ranked().pairs(items[new][:, None], owners[new])[:, 0]
            known.pairs, order = torch.cat((known.pairs, wanted[new])).sort()
            known.scores = torch.cat((known.scores, scores))[order]
        return found

    def shortlist(self, excluded: Excluded, n: int) -> Ragged:
        further = excluded.own.without(self._histories).pairs.tobytes()
        key = n, further, excluded.closed is None or np.flatnonzero(excluded.closed.cpu().numpy()).tobytes()
        if key not in self._known.nominees:
            self._known.nominees[key] = self._ranked().discoveries(excluded, n)
        return Ranked.with_repeats(self._known.nominees[key], self._histories, excluded)
