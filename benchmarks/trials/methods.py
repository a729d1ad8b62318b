"""The methods on trial, as heads and as ways to list."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.plugins import Batch, ModelSettings, Plain, Popularity, Ranker
from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.data.groups import popularity_groups
from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.evaluation.cases import Cases
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.policy.rerankers.centring import mean_scores
from tailwise.recmodels.policy.rerankers.penalty import penalised, with_costs

K = 10
Lister = Callable[[Cases], Iterator[Ragged]]
"""From a block of users to their top lists at each value of a knob, the first of which changes nothing."""
_POOL = 100


class BCLoss(Plain):
    """A cosine softmax whose positive gets a margin, the larger the less popularity explains it."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self._temperature = settings.temperature
        self._levels = torch.tensor(popularity.count).log2().mul(2).long()
        self._activity = torch.zeros(users, dtype=torch.int64)
        self.user_levels, self.item_levels = nn.Embedding(64, 16), nn.Embedding(64, 16)

    def observe(self, shards: Shards) -> None:
        for shard in shards:
            self._activity[shard.users] = torch.tensor(shard.train.lengths).clamp(min=1).log2().mul(2).long()

    def objective(self, batch: Batch, preferences: Tensor, items: Tensor, weights: Tensor | None) -> Tensor:
        levels = self.user_levels(self._activity[batch.users]), self.item_levels(self._levels[batch.items])
        biases, scores = batch.scores(self.matcher, *levels), batch.scores(self.matcher, preferences, items)
        angles = (scores[:, :1] * self._temperature).clamp(-0.9999, 0.9999).arccos()
        margins = 1 - (biases[:, :1].detach() * self._temperature).sigmoid()
        scores = torch.cat(((angles + margins).clamp(max=torch.pi).cos() / self._temperature, scores[:, 1:]), 1)
        return self.rank_loss(scores, batch, weights) + self.rank_loss(biases, batch, None)


class CorrectedLogQ(Plain):
    """Our loss ``corrected_softmax``."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(replace(settings, loss="corrected_softmax"), users, popularity)


def resn(weight: float) -> type[Plain]:
    class ReSN(Plain):
        """A penalty on the score matrix's top singular value, here as a mean square per cell."""

        def objective(self, batch: Batch, preferences: Tensor, items: Tensor, weights: Tensor | None) -> Tensor:
            users, every = self.tables.users.weight, self.tables.items.weight
            along = F.normalize(every @ users.sum(0), dim=0)
            top = (users @ (every.T @ along)).square().mean() / len(every)
            return super().objective(batch, preferences, items, weights) + weight * top

    return ReSN


def _by_knob(ranker: Ranker, knobs: tuple[float, ...]) -> Lister:
    return lambda cases: (
        top.items for top in ranker.tops(ranker.encode(cases.users, cases.histories), cases.hidden, K, knobs)
    )


def penalty(model: RankingModel, shards: Shards) -> Lister:
    return _by_knob(penalised(model.head, 0, model.settings, model.popularity), model.settings.penalty.tau)


def centring(model: RankingModel, shards: Shards) -> Lister:
    return _by_knob(with_costs(model.head, 0, mean_scores(model.ranker(), 0, shards)), model.settings.centring.weight)


def tten(model: RankingModel, shards: Shards) -> Lister:
    """Divide each score by the item's norm to a power."""
    listers = []
    for power in np.linspace(0, 1.5, 11):
        head = copy.deepcopy(model.head)
        table = head.tables.items.weight.data
        table /= table.norm(dim=1, keepdim=True) ** power
        listers.append(_by_knob(Ranker(head), (0,)))
    return lambda cases: (lists for lister in listers for lists in lister(cases))


def calibrated(model: RankingModel, shards: Shards) -> Lister:
    """Pick by score, less the list's divergence from the history's popularity mix."""
    groups, ranker = popularity_groups(model.popularity.count, 0.2, 0.2), model.ranker()

    def lists(cases: Cases) -> Iterator[Ragged]:
        top = ranker.top(ranker.encode(cases.users, cases.histories), cases.hidden, _POOL, 0)
        items, scores = top.items.values.reshape(-1, _POOL), top.scores.reshape(-1, _POOL)
        scores, rows = (scores - scores[:, -1:]) / (scores[:, :1] - scores[:, -1:]) / K, np.arange(len(items))
        wanted = np.stack([cases.histories.count(groups[cases.histories.values] == group) for group in range(3)], 1)
        wanted = (wanted / wanted.sum(1, keepdims=True))[:, None]
        for weight in (0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.99):
            held, left, picks = np.zeros((len(items), 3)), scores.astype(float), []
            for size in range(1, K + 1):
                divergence = _jensen_shannon(wanted, (held[:, None] + np.eye(3)) / size)
                best = ((1 - weight) * left - weight * divergence[rows[:, None], groups[items]]).argmax(1)
                picks.append(items[rows, best])
                held[rows, groups[picks[-1]]] += 1
                left[rows, best] = -np.inf
            yield Ragged(np.stack(picks, 1).ravel(), offsets_of(np.full(len(items), K)))

    return lists


def _jensen_shannon(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    middle = (p + q) / 2 + 1e-12
    return sum((each * np.log2(each / middle + 1e-12)).sum(-1) for each in (p, q)) / 2
