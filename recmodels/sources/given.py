"""Another system's scores as a finished model, so that every re-ranker, metric and rule applies to them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, offsets_of, spans
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.sources.base import Scores, Source
from tailwise.recmodels.sources.scores import Matrix

UNSCORED = -1000.0
"""The score of a pair that the system did not give. No re-ranker's knob lifts it to half of this."""


class Given(Source):
    """Another system's scores, held as −ln(rank).

    That is the same for any scale of scores, and is near a log-probability.
    A user or an item that the log lacks is numbered after those that it has.
    """

    starts: Tensor
    lengths: Tensor
    """For each row of users, where its pairs are. The last is that of a user who has none."""
    items: Tensor
    values: Tensor

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(len(popularity.count))
        for name in ("starts", "lengths"):
            self.register_buffer(name, torch.zeros(1, dtype=torch.int64))
        self.register_buffer("items", torch.zeros(0, dtype=torch.int32))
        self.register_buffer("values", torch.zeros(0))

    def hold(self, users: Ints, pieces: Iterable[tuple[Ragged, Floats]]) -> None:
        """Take the users' items and scores, a piece of the users at a time."""
        lengths, items, values = map(np.concatenate, zip(*(_ranked(*piece) for piece in pieces), strict=True))
        places = np.zeros((2, users.max() + 2), dtype=np.int64)
        places[:, users] = offsets_of(lengths)[:-1], lengths
        self.starts, self.lengths = (self.starts.new_tensor(each) for each in places)
        self.items, self.values = (torch.from_numpy(each).to(self.starts.device) for each in (items, values))

    def scores(self, users: Tensor, histories: Ragged, lazy: bool = False) -> Scores:
        rows, at = self._pairs_of(users)
        scores = self.values.new_full((len(users), self.size), UNSCORED)
        scores[rows, self.items[at].long()] = self.values[at]
        return Matrix(scores)

    def scored_pairs(self, users: Tensor) -> tuple[Tensor, Tensor]:
        """Give the row and the item of each pair that has a score."""
        rows, at = self._pairs_of(users)
        return rows, self.items[at].long()

    def _pairs_of(self, users: Tensor) -> tuple[Tensor, Tensor]:
        own = torch.where(users < len(self.starts), users, -1)
        at = users.new_tensor(spans(self.starts[own].cpu().numpy(), self.lengths[own].cpu().numpy()))
        known = self.items[at] < self.size
        return torch.repeat_interleave(self.lengths[own])[known], at[known]

    def erase(self, rows: list[int]) -> None:
        """Drop these users' pairs."""
        at = spans(self.starts[rows].cpu().numpy(), self.lengths[rows].cpu().numpy())
        self.items[at], self.values[at], self.lengths[rows] = 0, 0, 0

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Only the stored buffers know their sizes."""
        for name in ("starts", "lengths", "items", "values"):
            setattr(self, name, getattr(self, name).new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *rest)


def _ranked(items: Ragged, scores: Floats) -> tuple[Ints, NDArray[np.int32], NDArray[np.float32]]:
    """Give the rows' lengths, items and values. An item that comes twice has its best score, and ties share a rank."""
    order = np.lexsort((-scores, items.rows))
    order = order[np.sort(np.unique(items.pairs[order], return_index=True)[1])]
    lists = Ragged(items.values[order], offsets_of(np.bincount(items.rows[order], minlength=len(items))))
    steps = (lists.places == 0) | (np.diff(scores[order], prepend=np.inf) != 0)
    places = lists.places[np.maximum.accumulate(np.where(steps, np.arange(len(steps)), 0))]
    return lists.lengths, lists.values.astype(np.int32), -np.log1p(places).astype(np.float32)
