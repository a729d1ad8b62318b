"""The vectors that a backbone starts from."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tailwise.recmodels.compute.layers import Table, lookup
from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.settings.model import ModelSettings


class Rows(NamedTuple):
    """Vectors from the item table, and from the user table if there is one."""

    items: Tensor
    users: Tensor | None


class Tables(nn.Module):
    """An item table and perhaps a user table. A head that needs several ``views`` of each gets them side by side."""

    by_rows = True
    """Whether a step reads only its own rows."""

    owned: Tensor | None
    """Where workers share out the user table, the rising numbers of the users whose rows this one holds."""

    def __init__(self, settings: ModelSettings, users: int, items: int, views: int) -> None:
        super().__init__()
        self.items = Table(items, views * settings.width)
        self.users = Table(users, views * settings.user_table_width) if settings.user_table_width else None
        self.register_buffer("owned", None, persistent=False)

    def hold_only(self, owned: Tensor, users: int, seed: int) -> None:
        """Replace the user table by some fresh rows of one with so many."""
        assert self.users is not None
        width = self.users.weight.shape[1]
        bound, generator = (6 / (users + width)) ** 0.5, torch.Generator().manual_seed(seed)
        self.users.weight = nn.Parameter(torch.empty(len(owned), width).uniform_(-bound, bound, generator=generator))
        self.owned = owned

    def user_rows(self, users: Tensor) -> Tensor:
        """Find users in the table. Another worker's come only in a step that counts for nothing, and get any row."""
        return users if self.owned is None else torch.searchsorted(self.owned, users).clamp(max=len(self.owned) - 1)

    def observe(self, shards: Shards) -> None:
        """See ``Head.observe``."""

    def forward(self, items: Tensor, users: Tensor) -> Rows:
        """Look up the rows of a training step."""
        return Rows(self.items(items), None if self.users is None else self.users(self.user_rows(users)))

    def whole(self) -> Rows:
        """Give the whole tables, for ranking."""
        return Rows(self.items.weight.detach(), None if self.users is None else self.users.weight.detach())

    def of_users(self, users: Tensor) -> Tensor | None:
        """Likewise, with zeros for an unknown user."""
        table = self.whole().users
        if table is None:
            return None
        return torch.where(users[:, None] >= 0, lookup(table, self.user_rows(users.clamp(min=0))), 0)
