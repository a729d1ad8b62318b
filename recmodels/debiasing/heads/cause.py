"""CausE (Bonner and Vasile 2018), in the form of DICE's code, which both papers compare with.

Logs have no random sample, so a hash picks one by 1/n, with at most half of any item's events.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.compute.layers import Table
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.debiasing.heads.plain import Plain
from tailwise.recmodels.settings.model import ModelSettings

_PRIME = 2**31 - 1


class CausE(Plain):
    """A treatment table learns from a sample that is flat over items, and pulls on the control table, which ranks."""

    chances: Tensor
    """Of each item's events to be in the sample."""

    separable = False

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self.settings = settings.cause
        counts = popularity.count
        self.treatment = Table(len(counts), settings.width)
        chances = self.settings.share * counts.mean() / np.maximum(counts, 1)
        # At most half, or a rare item would have no event left for the table that ranks.
        self.register_buffer("chances", torch.tensor(chances).clamp(max=0.5).float(), persistent=False)

    def treated(self, users: Tensor, items: Tensor) -> Tensor:
        """Tell which events are treated, by a hash of the pair, so that each is on one side in every epoch."""
        mixed = (users * 48_271 + items * 1_000_003 + 12_345) % _PRIME
        return (mixed * mixed % _PRIME * mixed % _PRIME) / _PRIME < self.chances[items]

    def objective(self, batch: Batch, preferences: Tensor, items: Tensor, weights: Tensor | None) -> Tensor:
        treatment = self.treatment(batch.items)
        as_control = super().objective(batch, preferences, items, weights)
        as_treatment = super().objective(batch, preferences, treatment, weights)
        treated, share = self.treated(batch.users, batch.items[batch.candidates[:, 0]]), self.settings.share
        # The sum of the two sides' means, by their expected sizes: a batch may hold no treated event.
        loss = torch.where(treated, as_treatment / share, as_control / (1 - share))
        return loss + self.settings.pull * F.mse_loss(items, treatment)
