"""GRU4Rec (Hidasi et al. 2016), in the form that RecBole and the DCR paper use."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.compute.layers import Dropout, linear, lookup
from tailwise.recmodels.settings.model import ModelSettings


class GRU4Rec(Encoder):
    """On a CPU, cells are stepped by hand: there the gradient of torch's fused GRU costs the whole input a step."""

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
        going_on = (rows @ (lengths[:, None] > np.arange(lengths[0]))).tolist()
        states = lookup(self.dropout(x), by_place)
        states = self.fused(states, going_on) if states.is_cuda else self._stepped(states, going_on)
        out: Tensor = self.out(lookup(states, by_place.argsort()))
        return out

    def fused(self, states: Tensor, going_on: list[int]) -> Tensor:
        """Run torch's GRU on the cells' weights. The states are packed, with so many histories in each step."""
        weights, layers = tuple(self.cells.parameters()), len(self.cells)
        first = weights[0].new_zeros(layers, going_on[0], states.shape[1])
        packed = states.to(first.dtype), torch.tensor(going_on)
        with torch.autocast(states.device.type, enabled=False), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RNN module weights")  # which are small, so joining them costs little
            return torch.gru(*packed, first, weights, False, layers, 0.0, torch.is_grad_enabled(), False)[0]

    def _stepped(self, states: Tensor, going_on: list[int]) -> Tensor:
        for cell in self.cells:
            assert isinstance(cell, nn.GRUCell)
            inputs = states @ cell.weight_ih.T
            with torch.autocast(states.device.type, enabled=False):
                states = _Recurrence.apply(inputs.to(cell.weight_hh.dtype), cell.weight_hh, going_on)
        return states


class _Recurrence(torch.autograd.Function):
    """h' = (1 − z)·n + z·h, where r and z are σ(input + W·h), and n is tanh(input + r·W·h), each with its own third.

    Steps are small, so their cost is the number of calls. All that need not wait for a step is done outside the loops.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, sizes: list[int]) -> Tensor:
        width, transposed = weight.shape[1], weight.T.contiguous()
        gates, n = inputs.clone(), inputs[:, 2 * width :].contiguous()
        gates[:, 2 * width :] = 0
        r, z, recalled = gates.chunk(3, dim=1)
        before, after = torch.zeros_like(n), torch.empty_like(n)
        state = before
        parts = (gates, gates[:, : 2 * width], r, z, recalled, n, before, after)
        for all_gates, sigmoids, *own, h, out in zip(*(part.split(sizes) for part in parts), strict=True):
            all_gates.addmm_(h.copy_(state[: len(h)]), transposed)
            sigmoids.sigmoid_()
            reset, keep, recall, new = own
            state = torch.lerp(new.addcmul_(reset, recall).tanh_(), h, keep, out=out)
        ctx.sizes = sizes
        ctx.save_for_backward(weight, gates, n, before)
        return after

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        weight, gates, n, before = ctx.saved_tensors
        r, z, recalled = gates.chunk(3, dim=1)
        by_n = (1 - z) * (1 - n * n)
        d_gates = torch.stack((by_n * recalled * r * (1 - r), (before - n) * z * (1 - z), by_n * r), dim=1)
        d_after = gradients[0].clone(memory_format=torch.contiguous_format)
        parts = (d_gates, d_gates.flatten(1), d_after[:, None], d_after, z)
        carried = d_after[:0]
        for slopes, flat, spread, d_state, keep in zip(*(part.split(ctx.sizes)[::-1] for part in parts), strict=True):
            d_state[: len(carried)].add_(carried)
            slopes.mul_(spread)
            carried = (d_state * keep).addmm_(flat, weight)
        d_weight = d_gates.flatten(1).T @ before
        d_gates[:, 2] = d_after * by_n
        return d_gates.flatten(1), d_weight, None
