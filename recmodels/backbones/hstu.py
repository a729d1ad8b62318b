"""HSTU (Zhai et al. 2024), with its bias for relative positions and without the one for time gaps."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.data.layout import Layout
from tailwise.recmodels.layers import Dropout, linear, lookup
from tailwise.recmodels.settings import ModelSettings


class Unit(nn.Module):
    """Attention by SiLU, with no softmax, gates the output; there is no feed-forward layer."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.project = nn.Linear(width, 4 * width, bias=False)
        nn.init.normal_(self.project.weight, std=0.02)
        self.distance_bias = nn.Parameter(torch.randn(settings.max_len) * 0.02)
        self.out = linear(width, width)
        self.dropout = Dropout(settings.dropout)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        u, v, q, k = F.silu(self.project(_normalised(x))).chunk(4, dim=1)
        places = torch.arange(layout.buckets[0][1], device=x.device)
        bias = lookup(self.distance_bias, (places[:, None] - places).clamp(min=0)).to(q.dtype)
        outputs = []
        for queries, keys, values in zip(*(layout.split_heads(t, self.heads) for t in (q, k, v)), strict=True):
            length = queries.shape[2]
            outputs.append(F.silu(queries @ keys.mT + bias[:length, :length]).tril() @ values)
        attended = layout.join_heads(outputs) / len(self.distance_bias)  # a constant, whatever the batch holds
        out: Tensor = x + self.out(self.dropout(u * _normalised(attended)))
        return out


class HSTU(Encoder):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.scale = settings.width**0.5
        positions = nn.init.trunc_normal_(torch.empty(settings.max_len, settings.width), std=1 / self.scale)
        self.positions = nn.Parameter(positions)  # counted from the oldest item in the window
        self.dropout = Dropout(settings.dropout)
        self.blocks = nn.ModuleList(Unit(settings) for _ in range(settings.blocks))

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        states: Tensor = self.dropout(lookup(self.positions, layout.places).add_(x, alpha=self.scale))
        for block in self.blocks:
            states = block(states, layout)
        return states


def _normalised(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[1:], eps=1e-6)
