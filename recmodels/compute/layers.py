"""Small layers that backbones and heads share."""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_MASK_STARTS = 1 << 18


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """Glorot weights and zero biases: torch's default biases would swamp a freshly made item table."""
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(linear(inputs, hidden), nn.ReLU(inplace=True), linear(hidden, outputs))


def lookup(rows: Tensor, index: Tensor) -> Tensor:
    """Give ``rows[index]``, whose gradient is summed in float32, and on the CPU in a fixed order.

    A sum in bfloat16 stops growing after a few hundred terms, and a bestseller has thousands in a batch.
    """
    if rows.dtype == torch.bfloat16 and rows.requires_grad:
        return lookup(rows.float(), index).bfloat16()
    if index.ndim == 1:
        return rows.index_select(0, index)
    return rows.index_select(0, index.flatten()).view(*index.shape, *rows.shape[1:])


class Table(nn.Module):
    """A vector per id. The optimiser may make a table ``sparse``: its gradient then holds only the rows read."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, width)))
        self.sparse = False

    def forward(self, index: Tensor) -> Tensor:
        return F.embedding(index, self.weight, sparse=True) if self.sparse else lookup(self.weight, index)


def by_rows(table: Tensor, rows: Tensor, values: Tensor, distinct: bool = False) -> Tensor:
    """Make a table's sparse gradient."""
    return torch.sparse_coo_tensor(rows[None], values, table.shape, check_invariants=False, is_coalesced=distinct)


class Dropout(nn.Module):
    """On the CPU, drawing a number per element would dominate a step.

    There, a mask is a stretch of one long, fixed run of independent draws, from a random start.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._rate = rate

    @property
    def rate(self) -> float:
        """The rate in force: 0 outside training."""
        return self._rate if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not self.rate or x.is_cuda:
            return F.dropout(x, self.rate)
        start = int(torch.randint(_MASK_STARTS, ()))
        draws = dropout_draws(self.rate, x.numel() + _MASK_STARTS, x.dtype)
        return x * draws[start : start + x.numel()].view(x.shape)


def dropout_draws(rate: float, least: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Give a fixed run of at least so many independent factors of dropout."""
    return _draws(rate, least.bit_length(), dtype)


@cache
def _draws(rate: float, bits: int, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(1 << bits, generator=torch.Generator().manual_seed(bits)) >= rate
    return (kept / (1 - rate)).to(dtype)
