"""Learning from both answers to what was shown: taken, or skipped.

Each head minimises an estimate of the mean squared error over all user-item pairs: the naive one, IPS (Schnabel et
al. 2016) or doubly robust (Wang et al. 2019).
"""

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.recmodels.backbones.tables import Rows
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.batching.samplers import SamplerInput, Uniform
from tailwise.recmodels.compute import group
from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.data.reactions import TEST_FOLD
from tailwise.recmodels.debiasing.heads.base import Encoded
from tailwise.recmodels.debiasing.heads.plain import Plain
from tailwise.recmodels.settings.model import ModelSettings


class Skipped(Uniform):
    """Draws ``n`` of a user's skipped items, and then ``n`` of the whole catalogue."""

    def __init__(self, source: SamplerInput) -> None:
        super().__init__(source)
        skipped = Ragged(np.arange(0), 0 * source.train.offsets) if source.skipped is None else source.skipped
        self._items, self._taken = len(source.counts), source.train.lengths
        self._skipped = skipped.keep(skipped.values < self._items)
        self._padded = np.append(self._skipped.values, 0)  # so that a user who skipped nothing draws something

    def draw(self, rows: Ints, positives: Ints, n: int, rng: np.random.Generator) -> Ints:
        places = (rng.random((len(rows), n)) * self._skipped.lengths[rows, None]).astype(np.int64)
        skipped = self._padded[self._skipped.offsets[rows, None] + places]
        return np.column_stack((skipped, rng.integers(self._items, size=(len(rows), n))))

    def shares(self, rows: Ints, n: int) -> Floats:
        pairs = np.column_stack((self._skipped.lengths[rows], np.full(len(rows), self._items)))
        return np.asarray(np.repeat(pairs, n, axis=1) / (n * self._taken[rows, None]))


class Feedback(Plain):
    """Every shown pair counts alike. An item has a bias of its own, and a score estimates the chance of a like."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self.item_bias = nn.Parameter(torch.zeros(len(popularity.count)))
        self._like_rate, self._taken, self._skipped, self._per_pair = 0.5, 1.0, 1.0, 1.0

    def observe(self, shards: Shards) -> None:
        super().observe(shards)
        sums = np.zeros(5)
        for shard in group.own(shards):
            learned = shard.train.lengths > 0
            liked = np.zeros(0) if (own := shard.reactions) is None else own.liked[own.folds != TEST_FOLD]
            skipped = 0 if shard.skipped is None else shard.skipped.lengths[learned].sum()
            sums += len(shard.train.values), skipped, learned.sum(), liked.sum(), len(liked)
        taken, skipped, users, likes, reactions = group.summed(torch.tensor(sums).to(self.item_bias.device)).tolist()
        shown = taken + skipped
        self._per_pair = shown / (users * len(self.item_bias))
        self._like_rate = self.expected_rate(taken / shown, likes / reactions if reactions else taken / shown)
        # By Bayes' rule, 1 / P(shown | answer) is P(answer) / P(answer | shown), but for the constant P(shown).
        self._taken, self._skipped = self._like_rate * shown / taken, (1 - self._like_rate) * shown / max(skipped, 1)

    def expected_rate(self, of_shown: float, at_random: float) -> float:
        """Choose the like rate to which the weights bring the shown pairs."""
        return of_shown

    def loss(self, batch: Batch, rows: Rows, weights: Tensor | None) -> Tensor:
        assert batch.shares is not None
        scores = batch.scores(self.matcher, self.tower(rows.items, rows.users, batch.layout), rows.items).float()
        scores = scores + batch.spread(self.item_bias[batch.items]) + self._like_rate
        skipped, everything = batch.shares.chunk(2, dim=1)
        shown = torch.cat((torch.full_like(skipped[:, :1], self._taken), self._skipped * skipped), dim=1)
        columns = shown.shape[1]
        shown = shown if weights is None else shown * weights[:, :columns]
        imputed = self.imputed(scores, torch.cat((-shown, self._per_pair * everything), dim=1))
        return self.rank_loss(scores[:, :columns], batch, shown) + imputed

    def imputed(self, scores: Tensor, weights: Tensor) -> Tensor | float:
        """Give the imputed error over all pairs, less its weighted sum over the shown ones."""
        return 0.0

    def encode_items(self) -> Encoded:
        items = super().encode_items()
        return Encoded(torch.cat((items.vectors, self.item_bias[:, None]), dim=1), items.gates)

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        return super().match(users, items) + items[..., -1]


class Weighted(Feedback):
    """A shown pair weighs the inverse of its propensity, which depends on the answer (Schnabel et al.)."""

    def expected_rate(self, of_shown: float, at_random: float) -> float:
        return at_random


class DoublyRobust(Weighted):
    """Every pair is imputed the like rate of random traffic, and the shown ones correct that."""

    def imputed(self, scores: Tensor, weights: Tensor) -> Tensor:
        return ((scores - self._like_rate).square() * weights).sum(1)
