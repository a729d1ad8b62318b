"""What a sequential backbone offers."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.compute.layers import lookup
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.settings.model import ModelSettings


class Encoder(nn.Module, ABC):
    """Turns the item vectors of a history into the user's state after each event."""

    compiled = False
    """Whether ``states`` may use a compiled kernel. A trainer sets this."""

    def question(self, histories: Ragged, max_len: int, device: torch.device) -> Layout:
        """The layout whose last slots give the users' states after these histories."""
        return Layout.of(histories.tail(max_len), device)

    @abstractmethod
    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        """Turn the item vectors in a layout's slots into the state after each: (slots, width) to (slots, width)."""

    def states(self, items: Tensor, layout: Layout) -> Tensor:
        """Give the state at each position of a training step, from the vectors of the step's items."""
        return lookup(
            self(lookup(items, layout.items), layout), layout.real if layout.masked is None else layout.masked
        )

    def last(self, x: Tensor, layout: Layout) -> Tensor:
        """Give only the state after each whole history, (histories, width), for ranking."""
        return lookup(self(x, layout), layout.last)


@torch.no_grad()
def start_quietly(settings: ModelSettings, *branches: nn.Linear) -> None:
    """Shrink the first weights of some residual branches, in a stack of blocks under a softmax.

    Otherwise they drown the newest item, and such a stack learns nothing but popularity for many epochs.
    """
    for layer in branches if settings.under_softmax and settings.blocks > 1 else ():
        layer.weight.mul_(0.02)
