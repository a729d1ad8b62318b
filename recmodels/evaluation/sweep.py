"""Accuracy and bias at every value of a model's knob, from one encoding of the users."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.evaluation.accuracy import sums_by_knob
from tailwise.recmodels.evaluation.bias import exposure_metrics, popularity_groups
from tailwise.recmodels.evaluation.cases import Protocol
from tailwise.recmodels.evaluation.ranker import Ranker
from tailwise.recmodels.settings import MetricWeighting, Selection

_WEIGHTINGS = get_args(MetricWeighting)


@dataclass(frozen=True)
class Sweep:
    protocol: Protocol
    figure: Selection
    knobs: Sequence[float]

    def shard(self, shard: Shard, ranker: Ranker) -> tuple[Floats, Ints]:
        """Sums for each weighting, and how often each item is recommended at each knob. Shards add both."""
        figure = self.figure
        sums = np.zeros((len(_WEIGHTINGS), len(self.knobs) + 1))
        exposure = np.zeros((len(self.knobs), self.protocol.known_items), dtype=np.int64)
        for cases in self.protocol.cases(shard):
            users = ranker.encode(cases.users, cases.histories)
            ranks = cases.ranks(ranker, users, figure.candidates, self.knobs, figure.k)
            for row, weighting in zip(sums, _WEIGHTINGS, strict=True):
                weights = self.protocol.weights(cases.targets.values, weighting)
                row += sums_by_knob(ranks, cases.targets, weights, figure.metric, figure.k)
            for shown, lists in zip(exposure, ranker.tops(users, cases.hidden, figure.k, self.knobs), strict=True):
                np.add.at(shown, lists.items.values, 1)
        return sums, exposure

    def points(self, sums: Floats, exposure: Ints, training_counts: Floats) -> list[dict[str, float]]:
        """Give each knob's accuracy, by the weightings' names, and its bias. Empty if no user has a target."""
        if not sums[0, -1]:
            return []
        settings = self.protocol.settings
        groups = popularity_groups(training_counts, settings.head_share, settings.tail_share)
        return [
            {"knob": float(knob)}
            | dict(zip(_WEIGHTINGS, accuracy.tolist(), strict=True))
            | exposure_metrics(shown, training_counts, groups)
            for knob, accuracy, shown in zip(self.knobs, (sums[:, :-1] / sums[:, -1:]).T, exposure, strict=True)
        ]
