"""The backbone as it is (DCR Eq. 7). Heads with one tower start from this one."""

from torch import Tensor

from tailwise.recmodels.backbones.tables import Rows
from tailwise.recmodels.backbones.tower import Tower
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.compute.matching import matcher
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.debiasing.heads.base import Encoded, Learner
from tailwise.recmodels.settings.model import ModelSettings


class Plain(Learner):
    """Scores an item by matching its vector with the user's preference, with no debiasing."""

    separable = True
    """Whether a position's ``objective`` reads no other position, so that a batch may be cut into blocks."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self.width = settings.width
        self.tower = Tower(settings, settings.user_table_width)
        self.matcher = matcher(settings)

    def loss(self, batch: Batch, rows: Rows, weights: Tensor | None) -> Tensor:
        def objective(batch: Batch, preferences: Tensor, weights: Tensor | None) -> Tensor:
            return self.objective(batch, preferences, rows.items, weights)

        preferences = self.tower(rows.items, rows.users, batch.layout)
        if self.separable:
            return batch.in_blocks(objective, preferences, weights)
        return objective(batch, preferences, weights)

    def objective(self, batch: Batch, preferences: Tensor, items: Tensor, weights: Tensor | None) -> Tensor:
        """The loss, from (positions, width) preferences and (distinct, width) items."""
        return self.rank_loss.of_vectors(self.matcher, preferences, items, batch, weights)

    def encode_users(self, users: Tensor, histories: Ragged, items: Encoded) -> Encoded:
        vectors = items.vectors[:, : self.width]
        preferences = self.tower.latest(vectors, self.tables.of_users(users), users >= 0, histories)
        return Encoded(preferences, preferences.new_ones(len(users)))

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        return self.matcher(users, items[..., : self.width])
