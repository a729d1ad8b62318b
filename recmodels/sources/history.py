"""A block of histories as tensors, with the few sums that simple backbones take over them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.data.ragged import Ragged


@dataclass(frozen=True)
class History:
    """The events of a block of users, as tensors with a value for each event."""

    users: int
    rows: Tensor
    items: Tensor
    ranks: Tensor
    """1 for a user's newest event, 2 for the one before it, and so on, as floats."""
    worth: Tensor | None = None
    pairs: Tensor | None = None
    """Numbers the distinct pairs of a user and an item. Without it, sums by pair take room for users × items."""

    @classmethod
    def of(cls, histories: Ragged | Tensor, device: torch.device, sparse: bool = False) -> "History":
        """Put histories on a device. An exported graph gives one user's items as a tensor."""
        if isinstance(histories, Tensor):
            ones = torch.ones_like(histories)
            return cls(1, torch.zeros_like(histories), histories, (ones.sum() + 1 - ones.cumsum(0)).float())
        rows, items, ages = (torch.tensor(a, device=device) for a in (histories.rows, histories.values, histories.ages))
        worth = None if histories.worth is None else torch.tensor(histories.worth, device=device).float()
        pairs = torch.tensor(np.unique(histories.pairs, return_inverse=True)[1], device=device) if sparse else None
        return cls(len(histories), rows, items, ages.float() + 1, worth, pairs)

    def weights(self, size: int) -> Tensor:
        """Do as ``newest``, with the greatest worth of the user's events with the item in place of 1."""
        return self.newest(size) if self.worth is None else self.newest(size) * self.by_pair(self.worth, "amax", size)

    def newest(self, size: int) -> Tensor:
        """1 for each user's newest event with an item and 0 for the others, in a catalogue of this size."""
        order = 1 / self.ranks
        return (self.by_pair(order, "amax", size) == order).float()

    def by_pair(self, values: Tensor, reduce: Literal["sum", "amax"], size: int) -> Tensor:
        """Give each event the sum, or the greatest, of the positive values of its user's events with its item."""
        cells = self.rows * size + self.items if self.pairs is None else self.pairs
        room = self.users * size if self.pairs is None else len(self.pairs)
        return values.new_zeros(room).scatter_reduce_(0, cells, values, reduce)[cells]

    def spread(self, values: Tensor, size: int, items: Tensor | None = None) -> Tensor:
        """(users, size) sums of the values at the events' items, or at (events, n) other ``items``."""
        cells = self.rows * size + self.items if items is None else self.rows[:, None] * size + items
        sums = values.new_zeros(self.users * size).scatter_add_(0, cells.flatten(), values.flatten())
        return sums.view(self.users, size)

    def total(self, values: Tensor) -> Tensor:
        """(users,) sums of the values."""
        return values.new_zeros(self.users).scatter_add_(0, self.rows, values)

    def summed(self, table: Tensor, weights: Tensor) -> Tensor:
        """(users, width) weighted sums of the table's rows for the events' items."""
        if self.users == 1:  # which ONNX can express
            return weights[None] @ table[self.items]
        starts = torch.searchsorted(self.rows, torch.arange(self.users, device=self.rows.device))
        return F.embedding_bag(self.items, table, starts, mode="sum", per_sample_weights=weights)
