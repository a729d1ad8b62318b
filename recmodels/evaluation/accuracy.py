"""Accuracy per user, from the ranks of their targets.

A target's gain is its weight over the mean weight of its user's targets, and that mean is the user's weight. With
equal weights these are the textbook metrics. With one target each, they weigh a user by their target, as DCR does.
"""

from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, offsets_of
from tailwise.recmodels.settings.evaluation import AccuracyMetric


@dataclass(frozen=True)
class Accuracy:
    """The ranks of some users' targets, from which each accuracy metric follows."""

    ranks: Ragged
    """Each user's ranks, from 1, rising."""
    gains: Floats
    ideal_gains: Floats
    """Each user's gains, falling."""
    user_weights: Floats
    """0 for a user with no target."""

    @classmethod
    def of(cls, ranks: Ragged, weights: Floats) -> "Accuracy":
        user_weights = _ratio(np.bincount(ranks.rows, weights, len(ranks)), ranks.lengths)
        gains = weights / user_weights[ranks.rows]
        by_rank, by_gain = np.lexsort((ranks.values, ranks.rows)), np.lexsort((-gains, ranks.rows))
        return cls(Ragged(ranks.values[by_rank], ranks.offsets), gains[by_rank], gains[by_gain], user_weights)

    def at(self, metric: AccuracyMetric, k: int) -> Floats:
        """(users,) values; 0 for a user with no target."""
        rank, nth = self.ranks.values, self.ranks.places + 1
        won, ideal = self.gains * (rank <= k), self.ideal_gains * (nth <= k)
        match metric:
            case "ndcg":
                return _ratio(self._sum(won / np.log2(rank + 1)), self._sum(ideal / np.log2(nth + 1)))
            case "hit_rate":
                return _ratio(self._max(won), self._max(ideal))
            case "recall":
                return _ratio(self._sum(won), self.ranks.lengths)
            case "precision":
                return self._sum(won) / k
            case "mrr":
                return _ratio(self._max(won / rank), self._max(ideal))
            case "map":
                return _ratio(self._sum(won * nth / rank), self._sum(ideal))

    def _sum(self, values: Floats) -> Floats:
        return np.bincount(self.ranks.rows, values, len(self.ranks)).astype(np.float64)

    def _max(self, values: Floats) -> Floats:
        largest = np.zeros(len(self.ranks))
        np.maximum.at(largest, self.ranks.rows, values)
        return largest


def by_knob(ranks: Ints, targets: Ragged, weights: Floats, metric: AccuracyMetric, k: int) -> tuple[Floats, Floats]:
    """Turn (knobs, targets) ranks into the metric's (knobs, users) values, and the users' weights."""
    knobs = len(ranks)
    as_users = Ragged(ranks.ravel(), offsets_of(np.tile(targets.lengths, knobs)))  # each knob has users of its own
    accuracy = Accuracy.of(as_users, np.tile(weights, knobs))
    return accuracy.at(metric, k).reshape(knobs, -1), accuracy.user_weights[: len(targets)]


def _ratio(top: Floats | Ints, bottom: Floats | Ints) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0))
