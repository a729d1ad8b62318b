"""Scores that are the same for everyone, such as what sells now."""

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.sources.base import Scores, Source
from tailwise.recmodels.sources.interactions import Interactions
from tailwise.recmodels.sources.scores import Shared

_TREND_FLOOR = 0.1
"""Added to each item's recent events over their mean, so that the logarithm does not magnify a lull."""


class ItemSignal(Source):
    """A score for each item, whoever asks."""

    values: Tensor

    def __init__(self, values: Tensor, selling: Tensor | None = None) -> None:
        super().__init__(len(values))
        self._selling = selling
        self.register_buffer("values", values)

    def scores(self, users: Tensor, histories: Ragged, lazy: bool = False) -> Scores:
        return Shared(users.shape[0], self.values)

    def selling_now(self) -> Tensor | None:
        return self._selling


def trend(interactions: Interactions, half_life_days: float) -> Tensor:
    """Give the logarithm of each item's recent events."""
    counts = interactions.counts(half_life_days)
    return torch.tensor(np.log(counts / counts.mean() + _TREND_FLOOR)).float()
