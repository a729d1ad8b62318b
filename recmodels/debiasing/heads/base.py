"""What every head offers to ranking, and what those that learn offer to training."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch import Tensor, nn

from tailwise.recmodels.backbones.featured import featured
from tailwise.recmodels.backbones.tables import Rows, Tables
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.losses.ranking import RankLoss
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import BACKBONES, resolve

UpperBound = Callable[[Tensor], Tensor]
"""From users' vectors to an upper bound of their matches with some items, much cheaper than the matches."""


@dataclass(frozen=True)
class Encoded:
    """Users or items, ready for ``Head.match``.

    Every head's final score is ``user gate * (match - knob * item gate)``. A user's gate is positive, so it never
    changes their order, and the knob enters linearly, so one pass of matches serves all of its values. A head
    whose item gates are 0 has no knob, and its users' gates must be 1.
    """

    vectors: Tensor
    gates: Tensor


class Head(nn.Module, ABC):
    """A network that encodes users and items as vectors, and scores a pair by matching theirs."""

    def observe(self, shards: Shards) -> None:
        """Learn, on every worker before training, what counts alone cannot tell. Read training events only."""

    @abstractmethod
    def encode_items(self) -> Encoded:
        """The whole catalogue."""

    @abstractmethod
    def encode_users(self, users: Tensor, histories: Ragged, items: Encoded) -> Encoded:
        """Users after their whole histories, none of which is empty. An unknown user is -1."""

    @abstractmethod
    def match(self, users: Tensor, items: Tensor) -> Tensor:
        """(users, n) matches of encoded vectors. Items are shared, (n, d), or each user's own, (users, n, d)."""

    def ceiling(self, items: Tensor) -> UpperBound | None:
        """Give an upper bound for these shared items, if the head has one."""
        return None

    def item_vectors(self) -> dict[str, Tensor]:
        """The tables that meet users' vectors, by name, for a diagnosis. Empty for a head that has none."""
        return {}


class Learner(Head):
    """A head that is trained in epochs, on a backbone's tables."""

    views = 1
    """How many vectors of the backbone's width each item and user has."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__()
        items = len(popularity.count)
        self.terms: dict[str, Tensor] = {}
        """What the last call of ``loss`` wants on the learning curve: (positions,) values by name."""
        self.rank_loss = RankLoss(settings, items)
        kind = resolve(BACKBONES[settings.backbone].tables)
        self.tables: Tables = (featured(kind) if settings.featured else kind)(settings, users, items, self.views)

    def observe(self, shards: Shards) -> None:
        self.tables.observe(shards)

    def encode_items(self) -> Encoded:
        """A subclass may add columns after the item's vector."""
        items = self.tables.whole().items
        return Encoded(items, items.new_zeros(len(items)))

    def item_vectors(self) -> dict[str, Tensor]:
        return {"item": self.encode_items().vectors[:, : self.tables.items.weight.shape[1]]}

    def undecayed(self) -> Iterable[nn.Parameter]:
        """Parameters that weight decay must leave alone."""
        return ()

    @abstractmethod
    def loss(self, batch: Batch, rows: Rows, weights: Tensor | None) -> Tensor:
        """(positions,) losses, from the rows of the batch's items and users. ``weights`` belong to the main loss."""
