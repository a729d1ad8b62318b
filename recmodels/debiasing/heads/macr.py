"""MACR (Wei et al. 2021): gates for the item and the user alone, whose direct effect is taken off at inference.

The gates apply row by row. The released code pairs every score with every row's gates, and its α of 0.001 suits that
form. With ours the item gate would then fall with popularity, so the default is 1.
"""

import torch
from torch import Tensor

from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.compute.layers import linear, lookup
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.debiasing.heads.base import Encoded
from tailwise.recmodels.debiasing.heads.plain import Plain
from tailwise.recmodels.losses.ranking import bce
from tailwise.recmodels.settings.model import ModelSettings


class MACR(Plain):
    """Trains on s·σ(y_i)·σ(y_u), and ranks by (s - c)·σ(y_i)·σ(y_u)."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self.settings = settings.macr
        self.item_effect, self.user_effect = (linear(settings.width, 1, bias=False) for _ in range(2))

    def objective(self, batch: Batch, preferences: Tensor, items: Tensor, weights: Tensor | None) -> Tensor:
        y_item, y_user = self.item_effect(items)[:, 0], self.user_effect(preferences)
        z = batch.scores(self.matcher, preferences, items) * batch.spread(y_item.sigmoid()) * y_user.sigmoid()
        item, user = bce(lookup(y_item, batch.candidates[:, :2])), bce(y_user.expand(-1, 2))
        return self.rank_loss(z, batch, weights) + self.settings.alpha * item + self.settings.beta * user

    def encode_items(self) -> Encoded:
        items = super().encode_items().vectors
        gates = self.item_effect(items).sigmoid()
        return Encoded(torch.cat((items, gates), dim=1), gates[:, 0])

    def encode_users(self, users: Tensor, histories: Ragged, items: Encoded) -> Encoded:
        preferences = super().encode_users(users, histories, items).vectors
        return Encoded(preferences, self.user_effect(preferences).sigmoid()[:, 0])

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        return super().match(users, items) * items[..., -1]
