"""Ragged histories arranged for an encoder.

Histories are sorted by length and grouped into buckets, each padded on the right to its own longest. All buckets
lie in one (slots, width) tensor: per-item layers run once over it, and attention views one bucket at a time. An
encoder that is causal never reads padding into a real position, so it needs no padding mask.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute.devices import to_device
from tailwise.recmodels.data.ragged import Bools, Ints, Ragged, offsets_of, spans

_WORTH_A_BUCKET = {"cpu": 96, "cuda": 4096}
"""Padding slots that cost about as much as the fixed overhead of one more bucket."""


@dataclass(frozen=True)
class Layout:
    """A batch's histories, packed into one tensor of slots with little padding."""

    buckets: list[tuple[int, int]]
    """(histories, padded length) of each bucket, the longest first."""
    items: Tensor
    """(slots,) the item in each slot; padding holds item 0."""
    places: Tensor
    """(slots,) 0 for a history's oldest item, 1 for the next, and so on through its padding."""
    ages: Tensor
    """(slots,) 0 for a history's newest item, 1 for the one before it, and so on."""
    real: Tensor
    """(values,) the slot of each value of the ragged input."""
    last: Tensor
    """(histories,) the slot of each history's newest item."""
    times: Tensor | None = None
    """(slots,) Unix times, where the histories have them."""
    masked: Tensor | None = None
    """The slots whose items a masked encoder must not see, and has to predict."""

    @classmethod
    def of(cls, histories: Ragged, device: torch.device, masked: Bools | None = None) -> "Layout":
        """Arrange histories, none of which is empty. ``masked`` marks some of their values."""
        lengths = histories.lengths
        order = np.argsort(-lengths, kind="stable")
        buckets = _buckets(lengths[order], _WORTH_A_BUCKET[device.type])
        padded = np.repeat([length for _, length in buckets], [rows for rows, _ in buckets])
        starts = np.empty_like(lengths)
        starts[order] = offsets_of(padded)[:-1]
        real, places = spans(starts, lengths), spans(np.zeros_like(padded), padded)
        ages = np.maximum(np.repeat(lengths[order] - 1, padded) - places, 0)

        def in_slots(values: Ints) -> Tensor:
            slots = np.zeros_like(places)
            slots[real] = values
            return to_device(slots, device)

        return cls(
            buckets,
            in_slots(histories.values),
            places=to_device(places, device),
            ages=to_device(ages, device),
            real=to_device(real, device),
            last=to_device(starts + lengths - 1, device),
            times=None if histories.times is None else in_slots(histories.times),
            masked=None if masked is None else to_device(real[masked], device),
        )

    def split(self, x: Tensor) -> list[Tensor]:
        """View (slots, ...) as one (histories, length, ...) tensor per bucket."""
        chunks = x.split([rows * length for rows, length in self.buckets])
        return [chunk.view(*shape, *x.shape[1:]) for chunk, shape in zip(chunks, self.buckets, strict=True)]

    def split_heads(self, x: Tensor, heads: int) -> list[Tensor]:
        """View (slots, width) as one (histories, heads, length, width / heads) tensor per bucket."""
        return [bucket.transpose(1, 2) for bucket in self.split(x.unflatten(1, (heads, -1)))]

    @staticmethod
    def join_heads(buckets: list[Tensor]) -> Tensor:
        """Undo ``split_heads``."""
        return torch.cat([bucket.transpose(1, 2).flatten(2).flatten(0, 1) for bucket in buckets])


def _buckets(falling: Ints, most_padding: int) -> list[tuple[int, int]]:
    buckets = []
    while len(falling):
        padding = np.cumsum(falling[0] - falling)
        rows = int(np.searchsorted(padding, most_padding, side="right"))
        buckets.append((rows, int(falling[0])))
        falling = falling[rows:]
    return buckets
