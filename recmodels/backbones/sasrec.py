"""SASRec (Kang and McAuley 2018), with the block of its authors' code."""

import torch
from torch import Tensor, nn

from tailwise.recmodels.backbones.attention import causal_attention
from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.data.layout import Layout
from tailwise.recmodels.layers import Dropout, Table, linear, lookup
from tailwise.recmodels.settings import ModelSettings


class Block(nn.Module):
    """Only the queries are normalised, both residuals add the normalised tensor, and nothing projects the output."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width, eps=1e-8), nn.LayerNorm(width, eps=1e-8)
        self.query, self.key, self.value, self.feed_in, self.feed_out = (linear(width, width) for _ in range(5))
        self.dropout = Dropout(settings.dropout)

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

    def _feed(self, x: Tensor) -> Tensor:
        f = self.feed_norm(x)
        out: Tensor = f + self.dropout(self.feed_out(self.dropout(self.feed_in(f).relu_())))
        return out


class SASRec(Encoder):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.scale = settings.width**0.5
        self.positions = Table(settings.max_len, settings.width).weight  # counted from the newest item
        self.dropout = Dropout(settings.dropout)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.blocks - 1))
        self.top = Block(settings)
        self.norm = nn.LayerNorm(settings.width, eps=1e-8)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        out: Tensor = self.norm(self.top(self._below_top(x, layout), layout))
        return out

    def last(self, x: Tensor, layout: Layout) -> Tensor:
        out: Tensor = self.norm(self.top.last(self._below_top(x, layout), layout))
        return out

    def _below_top(self, x: Tensor, layout: Layout) -> Tensor:
        states: Tensor = self.dropout(lookup(self.positions, layout.ages).add_(x, alpha=self.scale))
        for block in self.blocks:
            states = block(states, layout)
        return states
