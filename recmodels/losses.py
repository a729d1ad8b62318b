"""Recommendation losses. Each takes (positions, 1 + negatives) scores, the positive first, and gives (positions,)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.recmodels.data.ragged import Floats

Loss = Callable[[Tensor, Tensor | None], Tensor]


def bce(scores: Tensor, weights: Tensor | None = None) -> Tensor:
    """-ln σ(s⁺) - Σ ln(1 - σ(s⁻)), each term with its own weight."""
    terms = F.softplus(torch.cat((-scores[:, :1], scores[:, 1:]), dim=1))
    return (terms if weights is None else terms * weights).sum(1)


def bpr(scores: Tensor, weights: Tensor | None = None) -> Tensor:
    """The mean of -ln σ(s⁺ - s⁻) over the negatives, with the positive's weight."""
    terms = F.softplus(scores[:, 1:] - scores[:, :1]).mean(1)
    return terms if weights is None else terms * weights[:, 0]


class Weights(nn.Module):
    """Per-item loss weights. Without ``negative``, the positive's weight covers the whole position."""

    positive: Tensor
    negative: Tensor | None

    def __init__(self, positive: Floats, negative: Floats | None = None) -> None:
        super().__init__()
        for name, values in (("positive", positive), ("negative", negative)):
            self.register_buffer(name, None if values is None else torch.tensor(values).float(), persistent=False)

    def forward(self, candidates: Tensor) -> Tensor:
        first = self.positive[candidates[:, :1]]
        return first if self.negative is None else torch.cat((first, self.negative[candidates[:, 1:]]), dim=1)
