"""A user's own history as a source: the items that they have taken, by how often and how lately."""

import torch
from torch import Tensor

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.sources.base import Scores, Source
from tailwise.recmodels.sources.history import History
from tailwise.recmodels.sources.scores import Sparse

REPEAT_SIGNALS = ("seen", "frequency", "freshness")


class Repeats(Source):
    """Scores a user's own items by a weighted sum of the ``REPEAT_SIGNALS``, and all others 0."""

    def __init__(self, size: int, weights: dict[str, float]) -> None:
        super().__init__(size)
        self._weights = weights

    def scores(self, users: Tensor, histories: Ragged, lazy: bool = False) -> Scores:
        history = History.of(histories, users.device, lazy)
        signals = [self._weights[name] * values for name, values in repeat_signals(history, self.size).items()]
        return Sparse(history.users, self.size, history.rows, history.items, torch.stack(signals).sum(0))


def repeat_signals(history: History, size: int) -> dict[str, Tensor]:
    """Give each event's ``REPEAT_SIGNALS``, which are 0 but at a user's newest event with an item."""
    newest = history.newest(size)
    times, lately = (history.by_pair(each, "sum", size) for each in (torch.ones_like(newest), 1 / history.ranks))
    return dict(zip(REPEAT_SIGNALS, (newest, newest * times.log(), newest * lately.log()), strict=True))
