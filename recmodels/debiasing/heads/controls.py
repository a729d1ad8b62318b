"""Rankings that learn nothing. A method that does not beat them has shown nothing."""

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.backbones.tower import mean_of
from tailwise.recmodels.compute import group
from tailwise.recmodels.compute.matching import dot
from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.data.ragged import Floats, Ragged
from tailwise.recmodels.debiasing.heads.base import Encoded, Head
from tailwise.recmodels.settings.model import ModelSettings

_RANDOM_WIDTH = 32


class Control(Head):
    """A head that ranks by fixed item vectors."""

    vectors: Tensor

    def encode_items(self) -> Encoded:
        return Encoded(self.vectors, self.vectors.new_zeros(len(self.vectors)))

    def encode_users(self, users: Tensor, histories: Ragged, items: Encoded) -> Encoded:
        return Encoded(self.vectors.new_ones(len(users), 1), self.vectors.new_ones(len(users)))

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        return dot(users, items)


class MostPopular(Control):
    """Ranks items by their training events, the most first."""

    sign = 1

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__()
        self.register_buffer("vectors", _scores(self.sign * popularity.count))


class LeastPopular(MostPopular):
    """Ranks items by their training events, the fewest first."""

    sign = -1


class RecentPopular(MostPopular):
    """By the counts of the last part of the training period, and then by those of all of it."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self._share, self._counts = settings.recent.share, popularity.count

    def observe(self, shards: Shards) -> None:
        device = self.vectors.device
        period = group.training_period(shards, device)
        counts = np.zeros(len(self._counts), dtype=np.int64)
        for shard in group.own(shards):
            train, times = shard.train, shard.train.times
            if period is None or times is None:
                recent = train.places + 1 > (1 - self._share) * train.lengths[train.rows]
            else:
                recent = times >= period[1] - self._share * (period[1] - period[0])
            counts += np.bincount(train.values[recent], minlength=len(counts))
        self.vectors.copy_(_scores(self._counts, group.summed(torch.tensor(counts, device=device)).cpu().numpy()))


class Random(Control):
    """Each history points in a random direction among items that lie at random on a sphere."""

    directions: Tensor

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__()
        vectors, directions = torch.randn(2, len(popularity.count), _RANDOM_WIDTH)
        self.register_buffer("vectors", vectors / vectors.norm(dim=1, keepdim=True))
        self.register_buffer("directions", directions.clone())

    def encode_users(self, users: Tensor, histories: Ragged, items: Encoded) -> Encoded:
        # Histories that share items have alike means. The sine of a large multiple scatters them.
        return Encoded((1000 * mean_of(self.directions, histories)).sin(), self.vectors.new_ones(len(users)))


def _scores(*keys: Floats) -> Tensor:
    """(items, 1) scores, 0 for the best, -1 for the next and so on. The last key decides first, and the seed last."""
    order = np.lexsort((torch.randperm(len(keys[0])).numpy(), *keys))
    return torch.tensor(np.argsort(order) - len(order) + 1).float()[:, None]
