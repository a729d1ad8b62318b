"""Another system's scores as a finished model, so that every re-ranker, metric and rule applies to them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, offsets_of, spans
from tailwise.recmodels.heads.base import DirectHead
from tailwise.recmodels.settings import ModelSettings

UNSCORED = -1000.0
"""The score of a pair that the system did not give. No re-ranker's knob lifts it to half of this."""


class Given(DirectHead):
    """Holds −ln(rank) for each pair. That is the same for any scale of scores, and is near a log-probability.

    A user or an item that the log lacks is numbered after those that it has.
    """

    offsets: Tensor
    items: Tensor
    values: Tensor

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(popularity)
        self.register_buffer("offsets", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("items", torch.zeros(0, dtype=torch.int32))
        self.register_buffer("values", torch.zeros(0))

    def hold(self, users: Ints, items: Ints, scores: Floats) -> None:
        """Take the pairs. One that comes twice has its best score, and equal scores share their best rank."""
        order = np.lexsort((-scores, users))
        order = order[np.sort(np.unique((users << 32 | items)[order], return_index=True)[1])]
        lists, scores = Ragged(items[order], offsets_of(np.bincount(users[order]))), scores[order]
        steps = (lists.places == 0) | (np.diff(scores, prepend=np.inf) != 0)
        places = lists.places[np.maximum.accumulate(np.where(steps, np.arange(len(steps)), 0))]
        self.offsets, self.items = self.offsets.new_tensor(lists.offsets), self.items.new_tensor(lists.values)
        self.values = self.values.new_tensor(-np.log1p(places))

    def scores(self, users: Tensor, histories: Ragged) -> Tensor:
        offsets, rows, size = self.offsets.cpu().numpy(), users.cpu().numpy(), len(self.log_counts)
        rows = np.where((rows >= 0) & (rows < len(offsets) - 1), rows, len(offsets) - 1)
        lengths = offsets.take(rows + 1, mode="clip") - offsets[rows]
        at, owners = (
            users.new_tensor(each) for each in (spans(offsets[rows], lengths), np.arange(len(rows)).repeat(lengths))
        )
        scores, known = self.values.new_full((len(rows), size), UNSCORED), self.items[at] < size
        scores[owners[known], self.items[at[known]].long()] = self.values[at[known]]
        return scores

    def erase(self, rows: list[int]) -> None:
        """Drop these users' pairs."""
        lists = Ragged(np.arange(len(self.items)), self.offsets.cpu().numpy())
        kept = lists.keep(~np.isin(lists.rows, rows))
        self.offsets = self.offsets.new_tensor(kept.offsets)
        self.items, self.values = self.items[kept.values], self.values[kept.values]

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Only the stored buffers know their sizes."""
        for name in ("offsets", "items", "values"):
            setattr(self, name, getattr(self, name).new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *rest)
