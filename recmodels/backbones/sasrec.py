"""SASRec (Kang and McAuley 2018), with the block of its authors' code."""

from torch import Tensor, nn

from tailwise.recmodels.backbones.attention import causal_attention
from tailwise.recmodels.data.layout import Layout
from tailwise.recmodels.layers import Dropout, linear, lookup, table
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
        f = self.feed_norm(q + attended)
        out: Tensor = f + self.dropout(self.feed_out(self.dropout(self.feed_in(f).relu_())))
        return out


class SASRec(nn.Module):
    """Maps the item vectors in a layout's slots to the state after each: (slots, width) to (slots, width)."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.scale = settings.width**0.5
        self.positions = table(settings.max_len, settings.width)  # counted from the newest item
        self.dropout = Dropout(settings.dropout)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.blocks))
        self.norm = nn.LayerNorm(settings.width, eps=1e-8)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = self.dropout(lookup(self.positions, layout.ages).add(x, alpha=self.scale))
        for block in self.blocks:
            x = block(x, layout)
        out: Tensor = self.norm(x)
        return out
