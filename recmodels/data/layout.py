"""Ragged histories arranged for an encoder.

Histories are sorted by length and grouped into buckets, each padded on the right to its own longest. All buckets
lie in one (slots, width) tensor: per-item layers run once over it, and attention views one bucket at a time. An
encoder that is causal never reads padding into a real position, so it needs no padding mask.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.ragged import Ints, Ragged, offsets_of, spans

_WORTH_A_BUCKET = 96
"""Padding slots that cost about as much as the fixed overhead of one more bucket."""


@dataclass(frozen=True)
class Layout:
    buckets: list[tuple[int, int]]
    """(histories, padded length) of each bucket."""
    items: Tensor
    """(slots,) the item in each slot; padding holds item 0."""
    ages: Tensor
    """(slots,) 0 for a history's newest item, 1 for the one before it, and so on."""
    real: Tensor
    """(values,) the slot of each value of the ragged input."""
    last: Tensor
    """(histories,) the slot of each history's newest item."""

    @classmethod
    def of(cls, histories: Ragged, device: torch.device) -> "Layout":
        """Arrange histories, none of which is empty."""
        lengths = histories.lengths
        order = np.argsort(-lengths, kind="stable")
        buckets = _buckets(lengths[order])
        edges = offsets_of(np.repeat([length for _, length in buckets], [rows for rows, _ in buckets]))
        starts = np.empty_like(lengths)
        starts[order] = edges[:-1]
        real = spans(starts, lengths)
        last = starts + lengths - 1
        items, ages = np.zeros((2, edges[-1]), dtype=np.int64)
        items[real] = histories.values
        ages[real] = np.repeat(last, lengths) - real
        return cls(buckets, *(torch.as_tensor(array, device=device) for array in (items, ages, real, last)))

    def split(self, x: Tensor) -> list[Tensor]:
        """View (slots, ...) as one (histories, length, ...) tensor per bucket."""
        chunks = x.split([rows * length for rows, length in self.buckets])
        return [chunk.unflatten(0, shape) for chunk, shape in zip(chunks, self.buckets, strict=True)]


def _buckets(falling: Ints) -> list[tuple[int, int]]:
    buckets = []
    while len(falling):
        padding = np.cumsum(falling[0] - falling)
        rows = int(np.searchsorted(padding, _WORTH_A_BUCKET, side="right"))
        buckets.append((rows, int(falling[0])))
        falling = falling[rows:]
    return buckets
