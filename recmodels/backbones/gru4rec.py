"""GRU4Rec (Hidasi et al. 2016), in the form that RecBole and the DCR paper use."""

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.data.layout import Layout
from tailwise.recmodels.layers import Dropout, linear, lookup
from tailwise.recmodels.settings import ModelSettings


class GRU4Rec(Encoder):
    """Cells are stepped by hand: the gradient of torch's packed GRU costs the whole input at each step on a CPU."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.dropout = Dropout(settings.dropout)
        self.cells = nn.ModuleList(nn.GRUCell(width, width, bias=False) for _ in range(settings.blocks))
        for weight in self.cells.parameters():
            nn.init.xavier_uniform_(weight)
        self.out = linear(width, width)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        by_place = layout.places.argsort(stable=True)  # longer histories come first, so each step keeps a prefix
        rows, lengths = np.array(layout.buckets).T
        going_on = rows @ (lengths[:, None] > np.arange(lengths[0]))
        steps = list(lookup(self.dropout(x), by_place).split(going_on.tolist()))
        for cell in self.cells:
            state = torch.zeros_like(steps[0])
            for place, step in enumerate(steps):
                steps[place] = state = cell(step, state[: len(step)])
        out: Tensor = self.out(lookup(torch.cat(steps), by_place.argsort()))
        return out
