"""What every head offers to training and to ranking."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tailwise.recmodels.data.batches import Batch
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.layers import lookup, table
from tailwise.recmodels.losses import Loss
from tailwise.recmodels.registry import LOSSES, resolve
from tailwise.recmodels.settings import ModelSettings


@dataclass(frozen=True)
class Encoded:
    """Users or items, ready for ``Head.match``.

    Every head's final score is ``user gate * (match - knob * item gate)``. A user's gate is positive, so it never
    changes their order, and the knob enters linearly, so one pass of matches serves all of its values.
    """

    vectors: Tensor
    gates: Tensor


class Head(nn.Module, ABC):
    knob_name: str | None = None
    knobs: tuple[float, ...] = (0.0,)
    """The values among which validation chooses."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__()
        self.rank_loss: Loss = resolve(LOSSES[settings.loss])
        self.item_table = table(len(popularity.count), settings.width)
        self.user_table = table(users, settings.user_table_width) if settings.user_table_width else None

    @abstractmethod
    def loss(self, batch: Batch, weights: Tensor | None) -> Tensor:
        """(positions,) losses. ``weights`` belong to the main recommendation loss."""

    @abstractmethod
    def encode_items(self) -> Encoded:
        """The whole catalogue."""

    @abstractmethod
    def encode_users(self, users: Tensor, histories: Ragged, items: Encoded) -> Encoded:
        """Users after their whole histories, none of which is empty. An unknown user is -1."""

    @abstractmethod
    def match(self, users: Tensor, items: Tensor) -> Tensor:
        """(users, n) matches of encoded vectors. Items are shared, (n, d), or each user's own, (users, n, d)."""

    def user_vectors(self, users: Tensor) -> Tensor | None:
        """Rows of the user table, if there is one; zeros for an unknown user."""
        if self.user_table is None:
            return None
        return torch.where(users[:, None] >= 0, lookup(self.user_table, users.clamp(min=0)), 0)
