"""What the simple backbones share: a user is their history, so none of them stores anything about a user."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import SIMPLE_BACKBONES, resolve
from tailwise.recmodels.settings.simple import SimpleSettings
from tailwise.recmodels.sources.base import Scores, Source, finite
from tailwise.recmodels.sources.history import History
from tailwise.recmodels.sources.interactions import Interactions
from tailwise.recmodels.sources.scores import Matrix, Shared, Summed

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_TIE_BREAK = 1e-3
"""The most that an item's place by popularity adds to its score. Sparse logs tie many items exactly."""


class SimpleBackbone(Source):
    """A source that is solved from the user-item matrix, with no loss and no epochs.

    A score is asinh of the raw score over the root mean square of its user's. That is a log scale, as a softmax model's
    is, so a penalty or a blend means the same for both. Among items that tie, the more popular comes first.
    """

    tie_break: Tensor

    def __init__(self, settings: SimpleSettings, popularity: Popularity) -> None:
        super().__init__(len(popularity.count))
        places = torch.tensor(popularity.count).float().log1p().argsort(stable=True).argsort()
        self.register_buffer("tie_break", _TIE_BREAK * places / len(places), persistent=False)
        self.recency, self._half_life_days = settings.recency, settings.half_life_days

    def observe(self, shards: Shards) -> None:
        self.fit(Interactions(shards, self.size))

    def fit(self, interactions: Interactions) -> None:
        self.solve(interactions.matrix(self._half_life_days))

    def scores(self, users: Tensor, histories: Ragged, lazy: bool = False) -> Scores:
        history = History.of(histories, users.device, lazy)
        weights = history.weights(self.size) * history.ranks.pow(-self.recency)
        if lazy and (found := self.lazy_scores(history, weights)):
            return Summed([(1.0, found), (1.0, Shared(history.users, self.tie_break))])
        raw = self.raw_scores(history, weights)
        scaled = raw.div_((raw.square().mean(1, keepdim=True) + 1e-30).sqrt())
        return Matrix(finite(log_scale(scaled).add_(self.tie_break)))

    @abstractmethod
    def solve(self, matrix: "csr_matrix") -> None:
        """Learn from the (users, items) weights."""

    @abstractmethod
    def raw_scores(self, history: History, weights: Tensor) -> Tensor:
        """Give the (users, items) scores as the method's paper defines them, for events of these weights."""

    def lazy_scores(self, history: History, weights: Tensor) -> Scores | None:
        """Give the scores on their log scale without working out every item's, if the method can."""
        return None


def log_scale(scores: Tensor) -> Tensor:
    """Give asinh, several times faster than torch's own. The scores are overwritten."""
    return scores.square().add_(1).sqrt_().add_(scores.abs()).log_().mul_(scores.sign_())


def simple_backbone(name: str, settings: ModelSettings, popularity: Popularity) -> SimpleBackbone:
    backbone: SimpleBackbone = resolve(SIMPLE_BACKBONES[name].head)(settings, 0, popularity)
    return backbone
