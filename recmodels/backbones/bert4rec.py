"""BERT4Rec (Sun et al. 2019): attention in both directions, trained to fill in hidden items."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.compute.layers import Dropout, Table, linear, lookup
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.settings.model import ModelSettings


class BidirectionalBlock(nn.Module):
    """A transformer layer that normalises before each part, which trains without a warm-up."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.out = linear(width, 3 * width), linear(width, width)
        self.feed_in, self.feed_out = linear(width, 4 * width), linear(4 * width, width)
        self.dropout = Dropout(settings.dropout)

    def forward(self, x: Tensor, layout: Layout, real: list[Tensor]) -> Tensor:
        by_bucket = (layout.split_heads(t, self.heads) for t in self.project(self.attention_norm(x)).chunk(3, dim=1))
        attended = [
            F.scaled_dot_product_attention(q, k, v, keys[:, None, None])
            for q, k, v, keys in zip(*by_bucket, real, strict=True)
        ]
        x = x + self.dropout(self.out(layout.join_heads(attended)))
        out: Tensor = x + self.dropout(self.feed_out(F.gelu(self.feed_in(self.feed_norm(x)))))
        return out


class BERT4Rec(Encoder):
    """Reads a history in both directions, and predicts the items of its hidden slots."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.scale = settings.width**0.5
        self.positions = Table(settings.max_len, settings.width).weight  # counted from the newest slot
        self.mask = nn.Parameter(torch.zeros(settings.width))
        self.dropout = Dropout(settings.dropout)
        self.blocks = nn.ModuleList(BidirectionalBlock(settings) for _ in range(settings.blocks))
        self.norm = nn.LayerNorm(settings.width)

    def question(self, histories: Ragged, max_len: int, device: torch.device) -> Layout:
        """Follow each history by one hidden slot, for the item to come."""
        asked = histories.joined(Ragged(np.zeros(len(histories), dtype=np.int64), np.arange(len(histories) + 1)))
        asked = asked.tail(max_len)
        return Layout.of(asked, device, asked.ages == 0)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        def marked(slots: Tensor) -> Tensor:
            return torch.zeros_like(layout.places).index_fill(0, slots, 1) > 0

        if layout.masked is not None:
            x = torch.where(marked(layout.masked)[:, None], self.mask, x)
        states, real = self.dropout(lookup(self.positions, layout.ages) + self.scale * x), marked(layout.real)
        for block in self.blocks:
            states = block(states, layout, layout.split(real))
        out: Tensor = self.norm(states)
        return out
