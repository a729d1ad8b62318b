"""The backbone as it is: the score is a dot product (DCR Eq. 7)."""

from torch import Tensor

from tailwise.recmodels.backbones.tower import Tower
from tailwise.recmodels.data.batches import Batch
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.heads.base import Encoded, Head
from tailwise.recmodels.layers import dot, lookup
from tailwise.recmodels.settings import ModelSettings


class Plain(Head):
    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self.tower = Tower(settings, settings.user_table_width)

    def loss(self, batch: Batch, weights: Tensor | None) -> Tensor:
        items = lookup(self.item_table, batch.items)
        preferences = self.tower(items, self.user_vectors(batch.users), batch.layout)
        return self.rank_loss(dot(preferences, lookup(items, batch.candidates)), weights)

    def encode_items(self) -> Encoded:
        return Encoded(self.item_table.detach(), self.item_table.new_zeros(len(self.item_table)))

    def encode_users(self, users: Tensor, histories: Ragged, items: Encoded) -> Encoded:
        preferences = self.tower.latest(items.vectors, self.user_vectors(users), users >= 0, histories)
        return Encoded(preferences, preferences.new_ones(len(users)))

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        return dot(users, items)
