"""The feature encoder: a vector of an item's or a user's features is added to that of its id, under any backbone."""

from functools import cache
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.recmodels.backbones.tables import Rows, Tables
from tailwise.recmodels.compute.layers import Table, lookup
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.settings.model import ModelSettings

_BLOCK = 1 << 14


class FeatureEncoder(nn.Module):
    """Sums a learned row for each hashed token, and for each coordinate of a ready vector."""

    vectors: Tensor
    """Of every id, as of the last change to evaluation. A stored model needs no features for the ids that it knows."""

    def __init__(self, ids: int, width: int, rows: int) -> None:
        super().__init__()
        self.table = Table(rows, width)
        self.features: Features | None = None
        """Of every id, for training."""
        self.register_buffer("vectors", torch.zeros(ids, width))

    def encode(self, features: Features) -> Tensor:
        tokens, (rows, _), device = features.tokens, self.table.weight.shape, self.vectors.device
        coordinates = np.arange(features.vectors.shape[1]) % rows
        used, places = np.unique(np.concatenate((coordinates, tokens.values % rows)), return_inverse=True)
        table, index = self.table(torch.tensor(used, device=device)), torch.tensor(places, device=device)
        shares = torch.tensor(tokens.lengths[tokens.rows] ** -0.5, dtype=table.dtype, device=device)
        starts = torch.tensor(tokens.offsets[:-1], device=device)
        ready = torch.tensor(features.vectors, device=device) @ lookup(table, index[: len(coordinates)])
        return ready + F.embedding_bag(index[len(coordinates) :], table, starts, mode="sum", per_sample_weights=shares)

    def forward(self, index: Tensor) -> Tensor:
        if self.features is None:
            raise ValueError("a feature encoder cannot be trained before Model.describe has given it features")
        distinct, places = index.unique(return_inverse=True)
        return lookup(self.encode(self.features.take(distinct.cpu().numpy())), places)

    @torch.no_grad()
    def encode_all(self, features: Features) -> Tensor:
        blocks = np.array_split(np.arange(len(features)), 1 + len(features) // _BLOCK)
        return torch.cat([self.encode(features.take(block)) for block in blocks])

    def train(self, mode: bool = True) -> Self:
        if self.training and not mode and self.features is not None:
            self.vectors.copy_(self.encode_all(self.features))
        return super().train(mode)


class Featured(Tables):
    """Goes before any kind of tables. Training hides some ids, so that features learn to stand alone."""

    def __init__(self, settings: ModelSettings, users: int, items: int, views: int) -> None:
        super().__init__(settings, users, items, views)
        self._id_dropout, rows = settings.id_dropout, settings.feature_rows
        self.item_features = self.user_features = None
        if settings.item_encoder == "features":
            self.item_features = FeatureEncoder(items, views * settings.width, rows)
        if settings.user_encoder == "features" and settings.user_table_width:
            self.user_features = FeatureEncoder(users, views * settings.user_table_width, rows)

    def forward(self, items: Tensor, users: Tensor) -> Rows:
        rows = super().forward(items, users)
        own = self._with_features(rows.items, self.item_features, items)
        return Rows(own, None if rows.users is None else self._with_features(rows.users, self.user_features, users))

    def whole(self) -> Rows:
        items, users = super().whole()
        if self.user_features is not None and users is not None:
            users = users + self.user_features.vectors
        return Rows(items if self.item_features is None else items + self.item_features.vectors, users)

    def of_users(self, users: Tensor) -> Tensor | None:
        """Only these users' rows are added up."""
        if (table := super().whole().users) is None:
            return None
        rows = lookup(table, self.user_rows(users.clamp(min=0)))
        if self.user_features is not None:
            rows = rows + lookup(self.user_features.vectors, users.clamp(min=0))
        return torch.where(users[:, None] >= 0, rows, 0)

    def _with_features(self, rows: Tensor, encoder: FeatureEncoder | None, index: Tensor) -> Tensor:
        if encoder is None:
            return rows
        kept = torch.rand(len(rows), 1, device=rows.device) >= self._id_dropout
        added: Tensor = encoder(index)
        return rows * kept + added.to(rows.dtype)


@cache
def featured(tables: type[Tables]) -> type[Tables]:
    return type(f"Featured{tables.__name__}", (Featured, tables), {})
