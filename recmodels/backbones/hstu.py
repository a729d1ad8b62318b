"""HSTU (Zhai et al. 2024), with its biases for relative positions and for time gaps."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.compute.layers import Dropout, linear, lookup
from tailwise.recmodels.settings.model import ModelSettings

_GAP_BUCKETS = 80
"""Bucket b holds the gaps of about exp(0.301·b) seconds, and one more stands for a gap that is not known."""
_WITHOUT_TIMES = 0.1
"""The share of training histories whose times are withheld, so that a history without times can be served."""


class Unit(nn.Module):
    """Attention by SiLU, with no softmax, gates the output; there is no feed-forward layer."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.project = nn.Linear(width, 4 * width, bias=False)
        nn.init.normal_(self.project.weight, std=0.02)
        self.distance_bias = nn.Parameter(torch.randn(settings.max_len) * 0.02)
        self.gap_bias = nn.Parameter(torch.zeros(_GAP_BUCKETS + 1)) if settings.time_gaps else None
        self.out = linear(width, width)
        self.dropout = Dropout(settings.dropout)

    def forward(self, x: Tensor, layout: Layout, gaps: list[Tensor] | None = None) -> Tensor:
        u, v, q, k = F.silu(self.project(_normalised(x))).chunk(4, dim=1)
        places = torch.arange(layout.buckets[0][1], device=x.device)
        bias = lookup(self.distance_bias, (places[:, None] - places).clamp(min=0)).to(q.dtype)
        outputs = []
        buckets = zip(*(layout.split_heads(t, self.heads) for t in (q, k, v)), strict=True)
        for number, (queries, keys, values) in enumerate(buckets):
            length = queries.shape[2]
            logits = queries @ keys.mT + bias[:length, :length]
            if gaps and self.gap_bias is not None:
                logits = logits + lookup(self.gap_bias, gaps[number])[:, None].to(q.dtype)
            outputs.append(F.silu(logits).tril() @ values)
        attended = layout.join_heads(outputs) / len(self.distance_bias)  # a constant, whatever the batch holds
        out: Tensor = x + self.out(self.dropout(u * _normalised(attended)))
        return out


class HSTU(Encoder):
    """Reads a history by gated attention that knows how far apart two events are."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.scale, self.time_gaps = settings.width**0.5, settings.time_gaps
        positions = nn.init.trunc_normal_(torch.empty(settings.max_len, settings.width), std=1 / self.scale)
        self.positions = nn.Parameter(positions)  # counted from the oldest item in the window
        self.dropout = Dropout(settings.dropout)
        self.blocks = nn.ModuleList(Unit(settings) for _ in range(settings.blocks))

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        states: Tensor = self.dropout(lookup(self.positions, layout.places).add_(x, alpha=self.scale))
        gaps = self._gaps(layout) if self.time_gaps else None
        for block in self.blocks:
            states = block(states, layout, gaps)
        return states

    def _gaps(self, layout: Layout) -> list[Tensor]:
        """Give for each bucket of the layout the (histories, length, length) buckets of the time between two events.

        The paper measures up to the event being predicted. A list made in advance cannot know that time.
        """
        if layout.times is None:
            return [layout.places.new_full((1, 1, 1), _GAP_BUCKETS) for _ in layout.buckets]
        found = []
        for times in layout.split(layout.times):
            seconds = (times[:, :, None] - times[:, None]).clamp_(min=1).float()
            gaps = seconds.log_().div_(0.301).long().clamp_(max=_GAP_BUCKETS - 1)
            if self.training:
                gaps.masked_fill_(torch.rand(len(gaps), 1, 1, device=gaps.device) < _WITHOUT_TIMES, _GAP_BUCKETS)
            found.append(gaps)
        return found


def _normalised(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[1:], eps=1e-6)
