"""Every metric of one held-out part, kept as sums that shards can add, and divided only at the end."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa

from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.groups import GROUPS, popularity_groups
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.evaluation.accuracy import Accuracy
from tailwise.recmodels.evaluation.bestsellers import Bestsellers
from tailwise.recmodels.evaluation.bias import exposure_metrics, pru
from tailwise.recmodels.evaluation.cases import Cases, Protocol
from tailwise.recmodels.evaluation.list_tally import ListTally
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.evaluation import (
    AccuracyMetric,
    CandidateSet,
    EvaluateSettings,
    MetricWeighting,
    Selection,
)

ACCURACY_METRICS: tuple[AccuracyMetric, ...] = get_args(AccuracyMetric)


class Key(NamedTuple):
    candidates: str
    weighting: str
    group: str
    metric: str
    k: int | None


@dataclass
class Tally:
    users: int = 0
    """In the sample, evaluated or not."""
    evaluated: int = 0
    sums: dict[Key, Floats] = field(default_factory=dict)
    """The weighted sum of values, the sum of weights, and the number of users."""
    exposure: dict[int, Ints] = field(default_factory=dict)
    """For each list length, how often each item is recommended."""
    census: Counter[tuple[str, str]] = field(default_factory=Counter)
    """See ``Protocol.census``."""
    headline: dict[str, ListTally] = field(default_factory=dict)
    """The lists of the ``model`` and of ``most_popular``, by the evaluator's headline figure."""

    def count(self, key: Key, values: Floats, weights: Floats) -> None:
        self.sums[key] = np.array([weights @ values, weights.sum(), np.count_nonzero(weights)]) + self.sums.get(key, 0)

    def add(self, other: "Tally") -> None:
        self.users += other.users
        self.evaluated += other.evaluated
        self.sums |= {key: sums + self.sums.get(key, 0) for key, sums in other.sums.items()}
        self.exposure |= {k: shown + self.exposure.get(k, 0) for k, shown in other.exposure.items()}
        self.census.update(other.census)
        for name, lists in other.headline.items():
            self.headline[name] = self.headline[name] + lists if name in self.headline else lists


def headline_k(settings: EvaluateSettings) -> int:
    """Give the list length of the figures that are said in words."""
    return 10 if 10 in settings.ks else settings.ks[0]


class Evaluator:
    def __init__(self, protocol: Protocol, training_counts: Floats) -> None:
        self._protocol, self._settings, self._counts = protocol, protocol.settings, training_counts
        self._groups = popularity_groups(training_counts, self._settings.head_share, self._settings.tail_share)
        self._bestsellers = Bestsellers(training_counts)
        self.headline = Selection(k=headline_k(self._settings), weighting="none")

    def shard(self, shard: Shard, ranker: Ranker, knob: float) -> tuple[Tally, list[pa.Table]]:
        """The shard's tally, and per-user results in which ``row`` is the user's row in the shard."""
        tally = Tally(users=len(self._protocol.in_sample(shard)), census=self._protocol.census(shard))
        tally.headline = {name: ListTally.empty(self._protocol) for name in ("model", "most_popular")}
        tally.exposure = {k: np.zeros(len(self._counts), dtype=np.int64) for k in self._settings.ks}
        per_user: list[pa.Table] = []
        for cases in self._protocol.cases(shard, ranker.room):
            tally.evaluated += len(cases.rows)
            users = ranker.encode(cases.users, cases.histories)
            limit = max(self._settings.ks) if cases.targets.lengths.max() == 1 else None  # only PRU looks further
            top = ranker.top(users, cases.hidden, max(self._settings.ks), knob).items
            lists = {k: top.keep(top.places < k) for k in self._settings.ks}
            for k, shown in tally.exposure.items():
                np.add.at(shown, lists[k].values, 1)
            ranks = {each: cases.ranks(ranker, users, each, [knob], limit)[0] for each in get_args(CandidateSet)}
            for candidates, own in ranks.items():
                per_user += self._count(tally, cases, candidates, Ragged(own, cases.targets.offsets), lists)
            asked = self._protocol, self.headline, shard, cases
            tally.headline["model"].count(*asked, top, ranks["full"])
            tally.headline["most_popular"].count(*asked, self._bestsellers.lists(cases.hidden, self.headline.k))
        return tally, per_user

    def metrics(self, tally: Tally) -> Iterator[tuple[Key, float, int]]:
        """List each metric that is defined, with its value and the number of users behind it."""
        everyone = {"all_users": tally.users, "pid_iid": tally.users + 2}.get(self._settings.average)
        for key, (total, weight, users) in tally.sums.items():
            if not users:
                continue
            if everyone and key.metric in ACCURACY_METRICS and (key.weighting, key.group) == ("none", "all"):
                weight = users = everyone
            yield key, float(total / weight), int(users)
        for k, shown in tally.exposure.items():
            for name, value in exposure_metrics(shown, self._counts, self._groups).items():
                yield Key("full", "none", "all", name, k), value, tally.evaluated

    def _count(
        self, tally: Tally, cases: Cases, candidates: CandidateSet, ranks: Ragged, lists: dict[int, Ragged]
    ) -> list[pa.Table]:
        items, warm, correlation = cases.targets.values, cases.warm, np.full(len(ranks), np.nan)
        if candidates == "full":
            correlation = pru(ranks.keep(warm), self._counts[items[warm]])
        defined = ~np.isnan(correlation)
        tally.count(Key(candidates, "none", "all", "pru", None), np.nan_to_num(correlation), defined.astype(float))

        per_user = []
        groups = np.where(warm, self._groups.take(items, mode="clip"), -1)
        members = {"all": np.full(len(items), True), "cold": ~warm} | {
            name: groups == n for n, name in enumerate(GROUPS)
        }
        for weighting, (group, inside) in itertools.product(get_args(MetricWeighting), members.items()):
            accuracy = Accuracy.of(ranks.keep(inside), self._protocol.weights(items[inside], weighting))
            for k in self._settings.ks:
                values: dict[str, Floats] = {metric: accuracy.at(metric, k) for metric in ACCURACY_METRICS}
                for metric, value in values.items():
                    tally.count(Key(candidates, weighting, group, metric, k), value, accuracy.user_weights)
                if group == "all":
                    labels = {"candidates": candidates, "weighting": weighting, "k": k}
                    columns = {name: pa.repeat(label, len(ranks)) for name, label in labels.items()}
                    columns |= {"weight": accuracy.user_weights, "pru": pa.array(correlation, mask=~defined)}
                    per_user.append(pa.table({"row": cases.rows} | columns | values | self._leaning(lists[k])))
        return per_user

    def _leaning(self, lists: Ragged) -> dict[str, Floats]:
        """Measure the bias of each user's full list, which is empty only if they have seen every known item."""
        in_tail = self._groups[lists.values] == GROUPS.index("tail")
        lengths = np.maximum(lists.lengths, 1)
        parts = {"average_popularity": self._counts[lists.values], "tail_share": in_tail}
        return {name: np.bincount(lists.rows, part, len(lists)) / lengths for name, part in parts.items()}
