"""What the simple backbones share: a user is their history, so none of them stores anything about a user."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from torch import Tensor

from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.debiasing.heads.base import DirectHead
from tailwise.recmodels.settings.simple import SimpleSettings
from tailwise.recmodels.sources.history import History
from tailwise.recmodels.sources.interactions import Interactions

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_TIE_BREAK = 1e-3
"""The most that an item's place by popularity adds to its score. Sparse logs tie many items exactly."""


class SimpleBackbone(DirectHead):
    """Its scores are on a log scale, as a softmax model's are, so that a penalty or a blend means the same for both."""

    tie_break: Tensor

    def __init__(self, settings: SimpleSettings, popularity: Popularity) -> None:
        super().__init__(popularity)
        places = self.log_counts.argsort(stable=True).argsort()
        self.register_buffer("tie_break", _TIE_BREAK * places / len(places), persistent=False)
        self.recency, self._half_life_days = settings.recency, settings.half_life_days

    def observe(self, shards: Shards) -> None:
        self.fit(Interactions(shards, len(self.log_counts)))

    def fit(self, interactions: Interactions) -> None:
        self.solve(interactions.matrix(self._half_life_days))

    def scores(self, users: Tensor, histories: Ragged) -> Tensor:
        """asinh of the raw scores over their root mean square. Among items that tie, the more popular comes first."""
        history = History.of(histories, users.device)
        raw = self.raw_scores(history, history.weights(len(self.log_counts)) * history.ranks.pow(-self.recency))
        scaled = raw.div_((raw.square().mean(1, keepdim=True) + 1e-30).sqrt())
        logs = scaled.square().add_(1).sqrt_().add_(scaled.abs()).log_()  # several times faster than torch's asinh
        return logs.mul_(scaled.sign_()).add_(self.tie_break)

    @abstractmethod
    def solve(self, matrix: "csr_matrix") -> None:
        """Learn from the (users, items) weights."""

    @abstractmethod
    def raw_scores(self, history: History, weights: Tensor) -> Tensor:
        """(users, items) scores as the method's paper defines them, for events of these weights."""
