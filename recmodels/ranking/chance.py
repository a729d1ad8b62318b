"""The second stage of the two-stage model: from a pair's features to the log-odds of a hit."""

from typing import Any

import torch
from torch import Tensor, nn

HIDDEN = (64, 32)


class Chance(nn.Module):
    """A linear function of standardised features, to which a ``deep`` one adds a small network.

    Features are clamped to the range that training met, so that an odd history cannot give an absurd chance.
    """

    low: Tensor
    high: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, deep: bool = False) -> None:
        super().__init__()
        for name in ("low", "high", "mean", "scale"):
            self.register_buffer(name, torch.full((width,), {"low": -1e4, "high": 1e4, "scale": 1.0}.get(name, 0.0)))
        self.linear = nn.Linear(width, 1)
        self.network = _network(width) if deep else None
        nn.Module.register_load_state_dict_pre_hook(self, _as_deep_as_stored)

    def forward(self, features: Tensor) -> Tensor:
        return self.of_standardised(self.standardised(features))

    def standardised(self, features: Tensor) -> Tensor:
        return (features.clamp(self.low, self.high) - self.mean) * self.scale

    def of_standardised(self, x: Tensor) -> Tensor:
        found: Tensor = self.linear(x) if self.network is None else self.linear(x) + self.network(x)
        return found[:, 0]


def _network(width: int) -> nn.Sequential:
    first, second = HIDDEN
    layers = (
        nn.Linear(width, first),
        nn.ReLU(True),
        nn.Linear(first, second),
        nn.ReLU(True),
        nn.Linear(second, 1, False),
    )
    return nn.Sequential(*layers)


def _as_deep_as_stored(chance: Chance, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    deep = any(name.startswith(f"{prefix}network.") for name in state)
    chance.network = _network(len(chance.mean)).to(chance.mean.device) if deep else None
