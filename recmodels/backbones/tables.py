"""The vectors that a backbone starts from."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.layers import Table, lookup
from tailwise.recmodels.settings import ModelSettings


class Rows(NamedTuple):
    items: Tensor
    users: Tensor | None


class Tables(nn.Module):
    """An item table and perhaps a user table. A head that needs several ``views`` of each gets them side by side."""

    by_rows = True
    """Whether a step reads only its own rows."""

    def __init__(self, settings: ModelSettings, users: int, items: int, views: int) -> None:
        super().__init__()
        self.items = Table(items, views * settings.width)
        self.users = Table(users, views * settings.user_table_width) if settings.user_table_width else None

    def observe(self, shards: Shards) -> None:
        """See ``Head.observe``."""

    def forward(self, items: Tensor, users: Tensor) -> Rows:
        """Look up the rows of a training step."""
        return Rows(self.items(items), None if self.users is None else self.users(users))

    def whole(self) -> Rows:
        """Give the whole tables, for ranking."""
        return Rows(self.items.weight.detach(), None if self.users is None else self.users.weight.detach())

    def of_users(self, users: Tensor) -> Tensor | None:
        """Likewise, with zeros for an unknown user."""
        table = self.whole().users
        return None if table is None else torch.where(users[:, None] >= 0, lookup(table, users.clamp(min=0)), 0)
