"""The accuracy and exposure of finished top lists, kept so that two models can be compared user by user."""

from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.data.sampling import fixed_uniform
from tailwise.recmodels.evaluation.accuracy import by_knob
from tailwise.recmodels.evaluation.cases import Cases, Protocol
from tailwise.recmodels.settings.evaluation import Selection

_BUCKETS = 2048
_STREAM = 3


@dataclass(frozen=True)
class ListTally:
    """Users are hashed into buckets, the same for every model, which a bootstrap can resample whole."""

    hits: Floats
    """For each bucket, its users' weighted sum of the metric."""
    weights: Floats
    exposure: Ints
    """How often each item of the dataset is listed."""

    @classmethod
    def empty(cls, protocol: Protocol) -> "ListTally":
        return cls(np.zeros(_BUCKETS), np.zeros(_BUCKETS), np.zeros(len(protocol.counts), dtype=np.int64))

    def __add__(self, other: "ListTally") -> "ListTally":
        return ListTally(self.hits + other.hits, self.weights + other.weights, self.exposure + other.exposure)

    def count(
        self,
        protocol: Protocol,
        figure: Selection,
        shard: Shard,
        cases: Cases,
        lists: Ragged,
        ranks: Ints | None = None,
    ) -> None:
        """Add these cases' lists, in which -1 is an item that the dataset lacks. Given ``ranks`` settle any ties."""
        lists, targets = lists.keep(lists.places < figure.k), cases.targets
        of_targets = protocol.weights(targets.values, figure.weighting)
        ranks = cases.ranks_in(lists) if ranks is None else ranks
        (values,), weights = by_knob(ranks[None], targets, of_targets, figure.metric, figure.k)
        buckets = (fixed_uniform(shard.users[cases.rows], _STREAM, 1)[:, 0] * _BUCKETS).astype(np.int64)
        np.add.at(self.hits, buckets, weights * values)
        np.add.at(self.weights, buckets, weights)
        np.add.at(self.exposure, lists.values[lists.values >= 0], 1)

    @property
    def accuracy(self) -> float:
        return float(self.hits.sum() / self.weights.sum())
