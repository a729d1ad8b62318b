"""A model is a head on a backbone, with whatever weighting, regulariser, blend and re-ranker its settings name."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.recmodels.backbones.featured import Featured
from tailwise.recmodels.backbones.tables import Rows
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.data.reactions import TEST_FOLD
from tailwise.recmodels.debiasing.heads.base import Head, Learner
from tailwise.recmodels.losses.ranking import Weights
from tailwise.recmodels.models.blend import Partners, blended
from tailwise.recmodels.policy.rerankers.centring import ItemCosts
from tailwise.recmodels.policy.rerankers.penalty import with_costs
from tailwise.recmodels.policy.rerankers.prices import ItemPrices, PricedRanker
from tailwise.recmodels.ranking.linear import Linear
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import REGULARISERS, RERANKERS, resolve
from tailwise.recmodels.sources.base import Source
from tailwise.recmodels.sources.neural import as_source

USER_TABLE = "head.tables.users.weight"
_WATCHED_ROWS = 4096
"""Where only touched rows are updated, a fresh sample of this many stands for the table in a regulariser."""


class RankingModel(nn.Module):
    """All the weights of one model, which is what is trained and stored. ``ranker`` gives its scores."""

    counts: Tensor
    head_knob: Tensor
    """Under a blend or a re-ranker, the knob that validation chose for the head."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__()
        self.settings, self.users, self.popularity = settings, users, popularity
        parts = settings.parts
        self.head: Head | Source = resolve(parts.head)(settings, users, popularity)
        """What gives the model's own scores: a method's network, a simple backbone, or given scores."""
        regulariser = REGULARISERS.get(parts.regulariser)
        self.regulariser = resolve(regulariser)(settings) if regulariser else None
        self.weights = _weights(parts.weighting, popularity, settings.normalise_weights)
        self.partners = Partners(settings, popularity) if settings.blend.in_use else None
        self.register_buffer("counts", torch.tensor(popularity.count).float(), persistent=False)
        self.register_buffer("head_knob", torch.zeros((), dtype=torch.float64))
        reranker = RERANKERS.get(parts.reranker)
        self.costs: ItemCosts | None = None
        if reranker and reranker.learns_costs:
            self.costs = resolve(reranker).of(self.counts, settings.section(parts.reranker))

    @property
    def own_parameters(self) -> tuple[str, ...]:
        """The parameters of which this worker holds a part, and no other worker a copy."""
        return (USER_TABLE,) if isinstance(self.head, Learner) and self.head.tables.owned is not None else ()

    def describe(self, items: Features, users: Features) -> None:
        """Give the encoders the features of every item and of every row of the user table, before training."""
        tables = self.head.tables
        assert isinstance(tables, Featured)
        for encoder, features in ((tables.item_features, items), (tables.user_features, users)):
            if encoder is not None:
                encoder.features = features

    def take_over(self, finished: "RankingModel", knob: float) -> None:
        self.head.load_state_dict(finished.eval().head.state_dict())
        self.head_knob.fill_(knob)

    def observe(self, shards: Shards) -> None:
        """Learn all that needs no epochs: a control, a simple backbone, a blend's partners or a re-ranker's costs."""
        if self.partners is not None:
            self.partners.observe(shards)
        elif not self.settings.takes_over:
            self.head.observe(shards)
        if self.costs is not None:
            head, knob = self._finished()
            self.costs.observe(Ranker(head), knob, shards)

    def ranker(self, without: int = TEST_FOLD) -> Ranker:
        """Make a ranker for the weights as they are now, which has not learned from one fold of the reactions."""
        head, knob = self._finished()
        if isinstance(self.costs, ItemPrices):
            return PricedRanker(Linear(as_source(head), knob, costs=self.costs.costs), self.costs.liked)
        if self.costs is not None:
            return with_costs(head, knob, self.costs.without(without))
        reranker = RERANKERS.get(self.settings.parts.reranker)
        if reranker is None:
            return Ranker(head)
        ranker: Ranker = resolve(reranker)(head, knob, self.settings, self.popularity)
        return ranker

    def _finished(self) -> tuple[Head | Source, float]:
        """Give the head that a re-ranker starts from, and its knob."""
        if self.partners is None:
            return self.head, float(self.head_knob)
        return blended(self.head, float(self.head_knob), self.partners, self.settings.blend, self.counts), 0.0

    def forward(self, batch: Batch, positions: Tensor) -> Tensor:
        """The loss. ``positions`` is the mean number of live positions over all workers' batches.

        Dividing by that, rather than by this batch's own number, makes the workers' mean gradient the gradient of
        their joined batch.
        """
        assert isinstance(self.head, Learner)
        full = self.settings.parts.loss == "softmax"  # which needs no weight for each position and item
        weights = self.weights(replace(batch, shared=None) if full else batch) if self.weights else None
        tables = self.head.tables
        if self.regulariser is None:
            return (self.head.loss(batch, tables(batch.items, batch.users), weights) * batch.counted).sum() / positions

        size, device = len(self.counts), self.counts.device
        if tables.items.sparse and size > _WATCHED_ROWS:
            watched = torch.randint(size, (_WATCHED_ROWS,), device=device)
        else:
            watched = torch.arange(size, device=device)
        rows = tables(torch.cat((batch.items, watched)), batch.users)
        items, sample = rows.items.split([len(batch.items), len(watched)])
        loss = (self.head.loss(batch, Rows(items, rows.users), weights) * batch.counted).sum() / positions
        sample = sample * (size / len(watched)) ** 0.5  # so that its Gram matrix stands for the whole table's
        with torch.autocast(device.type, enabled=False):
            total: Tensor = self.regulariser(sample, self.counts[watched], loss)
        return total


def _weights(name: str, popularity: Popularity, normalise: bool) -> Weights | None:
    """A positive's weight is averaged over training events, and a negative's over items, as each is drawn."""
    if name == "none":
        return None
    positive, negative = (
        (1 / popularity.positive, 1 / popularity.negative) if name == "ipw" else (getattr(popularity, name), None)
    )
    if not normalise:
        return Weights(positive, negative)
    mean = np.average(positive, weights=popularity.count)
    return Weights(positive / mean, None if negative is None else negative / negative.mean())
