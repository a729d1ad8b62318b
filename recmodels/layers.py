"""Small layers that backbones and heads share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def linear(inputs: int, outputs: int) -> nn.Linear:
    """Glorot weights and zero biases: torch's default biases would swamp a freshly made item table."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(linear(inputs, hidden), nn.ReLU(), linear(hidden, outputs))


def table(rows: int, width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, width)))


def lookup(rows: Tensor, index: Tensor) -> Tensor:
    """``rows[index]``, whose gradient is summed in a fixed order on the CPU."""
    return rows.index_select(0, index.flatten()).unflatten(0, index.shape)  # type: ignore[no-any-return]


def dot(users: Tensor, items: Tensor) -> Tensor:
    """(users, n) products of (users, d) with items that are shared, (n, d), or each user's own, (users, n, d)."""
    return users @ items.T if items.ndim == 2 else (users[:, None] * items).sum(-1)


class Dropout(nn.Module):
    """Dropout that spends one random byte per element on the CPU, where drawing floats would dominate a step.

    The rate is therefore rounded to a multiple of 1/256.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._dropped = round(rate * 256)

    @property
    def rate(self) -> float:
        """The rate in force: 0 outside training."""
        return self._dropped / 256 if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not self.rate or x.is_cuda:
            return F.dropout(x, self.rate)
        words = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        kept = words.view(torch.uint8)[: x.numel()].view(x.shape).ge_(self._dropped)
        return x * kept.to(x.dtype).mul_(1 / (1 - self.rate))
