"""LightGCN (He et al. 2020): matrix factorisation whose vectors are first averaged over the user-item graph."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.backbones.tables import Rows, Tables
from tailwise.recmodels.compute.layers import lookup
from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.settings.model import ModelSettings


class GraphTables(Tables):
    """Every worker holds the whole graph. A stored model holds the averaged vectors in its place."""

    by_rows = False
    averaged: Tensor

    def __init__(self, settings: ModelSettings, users: int, items: int, views: int) -> None:
        super().__init__(settings, users, items, views)
        self._layers, self._sizes = settings.blocks, [items, users]
        self._graph: Tensor | None = None
        self.register_buffer("averaged", torch.zeros(items + users, views * settings.width))

    def observe(self, shards: Shards) -> None:
        edges = []
        for shard in shards:
            train = shard.train.distinct()
            edges.append(np.stack((train.values, self._sizes[0] + shard.users[train.rows])))
        one_way = torch.tensor(np.concatenate(edges, axis=1))
        ends, nodes = torch.cat((one_way, one_way.flip(0)), dim=1), sum(self._sizes)
        weights = ends[0].bincount(minlength=nodes)[ends].prod(0).float().rsqrt()  # 1/√(deg u · deg i)
        graph = torch.sparse_coo_tensor(ends, weights, (nodes, nodes), check_invariants=False)
        self._graph = graph.to_sparse_csr().to(self.averaged.device)

    def forward(self, items: Tensor, users: Tensor) -> Rows:
        all_items, all_users = self._propagated().split(self._sizes)
        return Rows(lookup(all_items, items), lookup(all_users, users))

    def train(self, mode: bool = True) -> Self:
        if not mode and self._graph is not None:
            self.averaged.copy_(self._propagated().detach())
        return super().train(mode)

    def whole(self) -> Rows:
        return Rows(*self.averaged.split(self._sizes))

    def _propagated(self) -> Tensor:
        assert self.users is not None
        vectors: Tensor = _Average.apply(torch.cat((self.items.weight, self.users.weight)), self._graph, self._layers)
        return vectors


class _Average(torch.autograd.Function):
    """The mean of Â^k·E for k = 0 … K. Â is symmetric, so the gradient is the same average, with no transpose."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, graph: Tensor, layers: int) -> Tensor:
        ctx.graph, ctx.layers = graph, layers
        total = vectors.clone()
        with torch.autocast(vectors.device.type, enabled=False):
            for _ in range(layers):
                vectors = graph @ vectors
                total += vectors
        return total.div_(layers + 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Average.apply(gradients[0], ctx.graph, ctx.layers), None, None
