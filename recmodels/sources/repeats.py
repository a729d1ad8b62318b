"""A user's own history as a source: the items that they have taken, by how often and how lately."""

import torch
from torch import Tensor

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.sources.base import Excluded, Scores, Source
from tailwise.recmodels.sources.history import History
from tailwise.recmodels.sources.scores import Sparse

REPEAT_SIGNALS = ("seen", "frequency", "freshness")
_REPEATABLE = 1000
"""Repeats are offered from so many of a user's newest events."""


class Repeats(Source):
    """Scores a user's own items by a weighted sum of the ``REPEAT_SIGNALS``, and all others 0."""

    def __init__(self, size: int, weights: dict[str, float]) -> None:
        super().__init__(size)
        self._weights = weights

    def scores(self, users: Tensor, histories: Ragged, lazy: bool = False) -> Scores:
        history = History.of(histories, users.device, lazy)
        signals = [self._weights[name] * values for name, values in repeat_signals(history, self.size).items()]
        return Sparse(history.users, self.size, history.rows, history.items, torch.stack(signals).sum(0))


def own_items(histories: Ragged, excluded: Excluded) -> Ragged:
    """Give the items that each user may be offered again."""
    own = histories.tail(_REPEATABLE).distinct().without(excluded.own)
    return own if excluded.closed is None else own.keep(~excluded.closed.cpu().numpy()[own.values])


def repeat_signals(history: History, size: int) -> dict[str, Tensor]:
    """Give each event's ``REPEAT_SIGNALS``, which are 0 but at a user's newest event with an item."""
    newest = history.newest(size)
    times, lately = (history.by_pair(each, "sum", size) for each in (torch.ones_like(newest), 1 / history.ranks))
    return dict(zip(REPEAT_SIGNALS, (newest, newest * times.log(), newest * lately.log()), strict=True))
