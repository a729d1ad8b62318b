"""SASRec (Kang and McAuley 2018), with the block of its authors' code."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.recmodels.backbones.attention import causal_attention
from tailwise.recmodels.backbones.encoder import Encoder, start_quietly
from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.compute.layers import Dropout, Table, linear, lookup
from tailwise.recmodels.settings.model import ModelSettings

_NARROWEST = 8
"""The least width that the compiled kernel takes."""


class CausalBlock(nn.Module):
    """Only the queries are normalised, both residuals add the normalised tensor, and nothing projects the output."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width, eps=1e-8), nn.LayerNorm(width, eps=1e-8)
        self.query, self.key, self.value, self.feed_in, self.feed_out = (linear(width, width) for _ in range(5))
        self.dropout = Dropout(settings.dropout)
        start_quietly(settings, self.value, self.feed_out)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        q = self.attention_norm(x)
        attended = causal_attention(self.query(q), self.key(x), self.value(x), layout, self.heads, self.dropout)
        return self._feed(q + attended)

    def last(self, x: Tensor, layout: Layout) -> Tensor:
        """Give each history's last state. The key and value maps move to the side of its one query."""
        slots, order = layout.last.sort()
        q = self.attention_norm(lookup(x, slots))
        to_key, to_value = (layer.weight.unflatten(0, (self.heads, -1)) for layer in (self.key, self.value))
        queries = self.query(q).unflatten(1, (self.heads, -1)) * to_key.shape[1] ** -0.5
        probes = torch.einsum("nhd,hdw->nhw", queries, to_key).split([rows for rows, _ in layout.buckets])
        padding = x.new_full((len(x),), -torch.inf).index_fill_(0, layout.real, 0)
        pooled = [
            torch.baddbmm(mask[:, None], probe, bucket.mT).softmax(-1).bmm(bucket)
            for probe, bucket, mask in zip(probes, layout.split(x), layout.split(padding), strict=True)
        ]
        attended = torch.einsum("nhw,hdw->nhd", torch.cat(pooled), to_value).flatten(1) + self.value.bias
        return lookup(self._feed(q + attended), order.argsort())

    def for_kernel(self) -> tuple[list[Tensor], list[Tensor]]:
        """Give the matrices and the vectors, with the key map moved to the queries' side.

        The keys' bias shifts all of a query's logits alike. It counts for nothing, but must have a gradient.
        """
        to_key, others = self.key.weight * len(self.key.weight) ** -0.5, (self.value, self.feed_in, self.feed_out)
        matrices = [to_key.T @ self.query.weight, *(layer.weight for layer in others)]
        vectors = [torch.addmv(self.key.bias, to_key.T, self.query.bias, beta=0), *(layer.bias for layer in others)]
        norms = self.attention_norm, self.feed_norm
        return matrices, [*vectors, *(vector for norm in norms for vector in (norm.weight, norm.bias))]

    def _feed(self, x: Tensor) -> Tensor:
        f = self.feed_norm(x)
        out: Tensor = f + self.dropout(self.feed_out(self.dropout(self.feed_in(f).relu_())))
        return out


class SASRec(Encoder):
    """Reads a history by causal self-attention."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.scale = settings.width**0.5
        self.positions = Table(settings.max_len, settings.width).weight  # counted from the newest item
        self.dropout = Dropout(settings.dropout)
        self.blocks = nn.ModuleList(CausalBlock(settings) for _ in range(settings.blocks - 1))
        self.top = CausalBlock(settings)
        self.norm = nn.LayerNorm(settings.width, eps=1e-8)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        out: Tensor = self.norm(self.top(self._below_top(x, layout), layout))
        return out

    def last(self, x: Tensor, layout: Layout) -> Tensor:
        out: Tensor = self.norm(self.top.last(self._below_top(x, layout), layout))
        return out

    def states(self, items: Tensor, layout: Layout) -> Tensor:
        if not self.compiled or self.top.heads > 1 or items.shape[1] < _NARROWEST:
            return super().states(items, layout)
        from tailwise.recmodels.kernels.sasrec import encoded

        ages, blocks = lookup(layout.ages, layout.real), cast(list[CausalBlock], [*self.blocks, self.top])
        x = lookup(self.positions, ages).add_(lookup(items, lookup(layout.items, layout.real)), alpha=self.scale)
        own = [block.for_kernel() for block in blocks]
        matrices = torch.stack([matrix for each, _ in own for matrix in each]).unflatten(0, (len(blocks), -1))
        vectors = torch.stack([*(vector for _, each in own for vector in each), self.norm.weight, self.norm.bias])
        return encoded(x, np.append(0, np.flatnonzero(ages.numpy() == 0) + 1), matrices, vectors, self.dropout.rate)

    def _below_top(self, x: Tensor, layout: Layout) -> Tensor:
        states: Tensor = self.dropout(lookup(self.positions, layout.ages).add_(x, alpha=self.scale))
        for block in self.blocks:
            states = block(states, layout)
        return states
