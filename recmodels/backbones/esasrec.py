"""eSASRec's encoder (Tikhonovich et al. 2025): SASRec with LiGR's gated blocks."""

from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.recmodels.backbones.attention import causal_attention
from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.compute.layers import Dropout, Table, linear, lookup
from tailwise.recmodels.settings.model import ModelSettings


class GatedBlock(nn.Module):
    """Each gate reads its input before it is normalised."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (linear(width, width) for _ in range(4))
        self.attention_gate, self.feed_gate = linear(width, width), linear(width, width)
        self.feed_in, self.feed_scale = (linear(width, 4 * width, bias=False) for _ in range(2))
        self.feed_out = linear(4 * width, width, bias=False)
        self.dropout = Dropout(settings.dropout)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        z = self.attention_norm(x)
        attended = causal_attention(self.query(z), self.key(z), self.value(z), layout, self.heads, self.dropout)
        x = x + self.attention_gate(x).sigmoid() * self.dropout(self.out(attended))
        z = self.feed_norm(x)
        fed = self.feed_out(self.dropout(F.silu(self.feed_in(z)) * self.feed_scale(z)))
        out: Tensor = x + self.feed_gate(x).sigmoid() * self.dropout(fed)
        return out


class ESASRec(Encoder):
    """Reads a history by causal self-attention, with a gate on each part of a block."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.positions = Table(settings.max_len, settings.width).weight  # counted from the newest item
        self.dropout = Dropout(settings.dropout)
        self.blocks = nn.ModuleList(GatedBlock(settings) for _ in range(settings.blocks))

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        states: Tensor = self.dropout(x + lookup(self.positions, layout.ages))
        for block in self.blocks:
            states = block(states, layout)
        return states
