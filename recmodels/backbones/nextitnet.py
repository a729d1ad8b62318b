"""NextItNet (Yuan et al. 2019): dilated causal convolutions, ending in a linear map to the item table's space."""

import torch
from torch import Tensor, nn

from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.compute.layers import Dropout, linear
from tailwise.recmodels.settings.model import ModelSettings


class Convolution(nn.Module):
    """Three taps, then layer norm and ReLU. A tap before a history's start reads zeros, never its neighbour."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.taps = linear(3 * width, width)
        nn.init.trunc_normal_(self.taps.weight, std=0.02)
        self.norm = nn.LayerNorm(width, eps=1e-8)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        earlier = [x.roll(back, 0) * (layout.places >= back)[:, None] for back in (2 * self.dilation, self.dilation)]
        out: Tensor = self.norm(self.taps(torch.cat((*earlier, x), dim=1))).relu()
        return out


class NextItNet(Encoder):
    """Blocks take the dilations (1, 2) and (4, 8) in turn."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        bases = [4 ** (block % 2) for block in range(settings.blocks)]
        self.dropout = Dropout(settings.dropout)
        self.first = nn.ModuleList(Convolution(settings.width, base) for base in bases)
        self.second = nn.ModuleList(Convolution(settings.width, 2 * base) for base in bases)
        self.out = linear(settings.width, settings.width)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = self.dropout(x)
        for first, second in zip(self.first, self.second, strict=True):
            x = x + second(first(x, layout), layout)
        out: Tensor = self.out(x)
        return out
