"""PID's item table (Xv et al. 2022, Algorithm 1): its last column is popularity in training and zero afterwards."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.backbones.tables import Rows
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.compute.layers import linear, lookup
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.debiasing.heads.base import Encoded
from tailwise.recmodels.debiasing.heads.plain import Plain
from tailwise.recmodels.settings.model import ModelSettings


class FrozenColumn(Plain):
    """An encoder never reads the column, so its input is the same in training and in ranking."""

    popularity: Tensor

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        scaled = torch.tensor(popularity.count / popularity.count.max()).float()
        self.register_buffer("popularity", scaled, persistent=False)

    def loss(self, batch: Batch, rows: Rows, weights: Tensor | None) -> Tensor:
        free = rows.items[:, :-1]
        preferences = self.tower(F.pad(free, (0, 1)), rows.users, batch.layout)
        return self.objective(batch, preferences, torch.cat((free, self.popularity[batch.items, None]), dim=1), weights)

    def encode_items(self) -> Encoded:
        items = super().encode_items()
        return Encoded(F.pad(items.vectors[:, :-1], (0, 1)), items.gates)


class ProbedColumn(FrozenColumn):
    """What the authors' released code descends: the free columns help a linear probe to predict popularity."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self.alpha = settings.pid.alpha
        self.probe = linear(settings.width - 1, 1)

    def objective(self, batch: Batch, preferences: Tensor, items: Tensor, weights: Tensor | None) -> Tensor:
        errors = lookup((self.probe(items[:, :-1])[:, 0] - items[:, -1]).square(), batch.candidates)
        error = errors[:, 0] + errors[:, 1:].mean(1)
        return (1 - self.alpha) * (super().objective(batch, preferences, items, weights) + error)
