"""Accuracy and bias at every value of a model's knob, from one encoding of the users."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.groups import popularity_groups
from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.evaluation.accuracy import by_knob
from tailwise.recmodels.evaluation.bias import exposure_metrics
from tailwise.recmodels.evaluation.cases import Protocol
from tailwise.recmodels.evaluation.likes import Judged, smoothed_likes
from tailwise.recmodels.evaluation.rates import Rates
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.evaluation import MetricWeighting, Selection

_WEIGHTINGS = get_args(MetricWeighting)


@dataclass(frozen=True)
class SweepTally:
    """What shards add up."""

    rates: dict[str, Rates]
    """Accuracy by the name of each weighting, and perhaps the smoothed like rate as ``likes``."""
    exposure: Ints
    """How often each item is recommended at each knob."""

    def __add__(self, other: "SweepTally") -> "SweepTally":
        rates = {name: own + other.rates[name] for name, own in self.rates.items()}
        return SweepTally(rates, self.exposure + other.exposure)

    @property
    def sums(self) -> Floats:
        """For each weighting, the weighted sum at each knob and then the sum of the weights."""
        return np.stack([np.append(self.rates[w].sums[0].sum(1), self.rates[w].weights[0]) for w in _WEIGHTINGS])


@dataclass(frozen=True)
class Sweep:
    protocol: Protocol
    figure: Selection
    knobs: Sequence[float]

    def shard(self, shard: Shard, ranker: Ranker) -> tuple[Floats, Ints]:
        """Sums for each weighting, and how often each item is recommended at each knob. Shards add both."""
        tally = self.tally(shard, ranker)
        return tally.sums, tally.exposure

    def tally(self, shard: Shard, ranker: Ranker, judged: Judged = ()) -> SweepTally:
        """Measure a shard at each knob, and by its reactions if there are rankers for them."""
        figure, rates = self.figure, {weighting: Rates.empty(len(self.knobs)) for weighting in _WEIGHTINGS}
        exposure = np.zeros((len(self.knobs), self.protocol.known_items), dtype=np.int64)
        for cases in self.protocol.cases(shard, ranker.room):
            users = ranker.encode(cases.users, cases.histories)
            ranks = cases.ranks(ranker, users, figure.candidates, self.knobs, figure.k)
            for weighting in _WEIGHTINGS:
                weights = self.protocol.weights(cases.targets.values, weighting)
                by_user = by_knob(ranks, cases.targets, weights, figure.metric, figure.k)
                rates[weighting].count(shard.users[cases.rows], *by_user)
            for shown, lists in zip(exposure, ranker.tops(users, cases.hidden, figure.k, self.knobs), strict=True):
                np.add.at(shown, lists.items.values, 1)
        if judged:
            rates["likes"] = smoothed_likes(self.protocol, shard, judged, self.knobs)
        return SweepTally(rates, exposure)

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
