"""Every metric of one held-out part, kept as sums that shards can add, and divided only at the end."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa

from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.groups import GROUPS
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.evaluation.accuracy import Accuracy
from tailwise.recmodels.evaluation.bias import pru
from tailwise.recmodels.evaluation.cases import Cases, HeldOut
from tailwise.recmodels.evaluation.hits import hit_metrics
from tailwise.recmodels.evaluation.subjects import Answer
from tailwise.recmodels.settings.evaluation import AccuracyMetric, MetricWeighting

ACCURACY_METRICS: tuple[AccuracyMetric, ...] = get_args(AccuracyMetric)


class MetricKey(NamedTuple):
    """The name of one row of metrics: which metric, and under which protocol."""

    candidates: str
    weighting: str
    group: str
    metric: str
    k: int | None


@dataclass
class MetricTable:
    """The sums behind each metric, for every list length, weighting, group of targets and set of candidates."""

    users: int = 0
    """In the sample, evaluated or not."""
    evaluated: int = 0
    sums: dict[MetricKey, Floats] = field(default_factory=dict)
    """The weighted sum of values, the sum of weights, and the number of users."""
    exposure: dict[int, Ints] = field(default_factory=dict)
    """For each list length, how often each item that the model knows is listed."""
    hits: dict[int, Ints] = field(default_factory=dict)
    """Likewise how often each item of the dataset is hit."""
    census: Counter[tuple[str, str]] = field(default_factory=Counter)
    """See ``HeldOut.census``."""

    def __add__(self, other: "MetricTable") -> "MetricTable":
        census = self.census.copy()
        census.update(other.census)  # which keeps the zeros, as + would not
        return MetricTable(
            self.users + other.users,
            self.evaluated + other.evaluated,
            self.sums | {key: sums + self.sums.get(key, 0) for key, sums in other.sums.items()},
            self.exposure | {k: listed + self.exposure.get(k, 0) for k, listed in other.exposure.items()},
            self.hits | {k: hits + self.hits.get(k, 0) for k, hits in other.hits.items()},
            census,
        )

    @staticmethod
    def depth(cases: Cases, k: int) -> int | None:
        """How far ranks must be exact. Only PRU looks past the lists' end, and it needs several targets."""
        return k if cases.targets.lengths.max() == 1 else None

    def count_users(self, held_out: HeldOut, shard: Shard) -> None:
        """Add a shard's users, those who were left out too."""
        self.users += len(held_out.in_sample(shard))
        self.census.update(held_out.census(shard))

    def count(self, held_out: HeldOut, cases: Cases, answer: Answer, ranks: Ints) -> list[pa.Table]:
        """Add a block of cases, given its targets' full ranks, and give each user's metrics."""
        self.evaluated += len(cases.rows)
        top, leaning = answer.lists[0], {}
        for k in held_out.settings.ks:
            lists = top.keep((top.places < k) & (top.values >= 0) & (top.values < held_out.known_items))
            np.add.at(self.exposure.setdefault(k, np.zeros(held_out.known_items, dtype=np.int64)), lists.values, 1)
            hits = self.hits.setdefault(k, np.zeros(len(held_out.counts), dtype=np.int64))
            np.add.at(hits, cases.targets.values[ranks <= k], 1)
            leaning[k] = _leaning(held_out, lists)
        undefined = np.full(len(cases.rows), np.nan)
        if (scored := answer.scored) is None:
            return self._count(held_out, cases, "full", ranks, undefined, leaning)
        exact = ranks if scored is answer else scored.ranks(cases.targets, self.depth(cases, 1))[0]
        warm = cases.targets.keep(cases.warm)
        correlation = pru(Ragged(exact[cases.warm], warm.offsets), held_out.training_counts[warm.values])
        full = self._count(held_out, cases, "full", ranks, correlation, leaning)
        return full + self._count(held_out, cases, "sampled", scored.sampled_ranks(cases)[0], undefined, leaning)

    def rows(self, held_out: HeldOut) -> Iterator[tuple[MetricKey, float, int]]:
        """List each metric that is defined, with its value and the number of users behind it."""
        everyone = {"all_users": self.users, "pid_iid": self.users + 2}.get(held_out.settings.average)
        for key, (total, weight, users) in self.sums.items():
            if not users:
                continue
            if everyone and key.metric in ACCURACY_METRICS and (key.weighting, key.group) == ("none", "all"):
                weight = users = everyone
            yield key, float(total / weight), int(users)
        for k, listed in self.exposure.items():
            for name, value in (held_out.bias(listed) | hit_metrics(self.hits[k], held_out.groups)).items():
                yield MetricKey("full", "none", "all", name, k), value, self.evaluated

    def _count(
        self,
        held_out: HeldOut,
        cases: Cases,
        candidates: str,
        ranks: Ints,
        correlation: Floats,
        leaning: dict[int, dict[str, Floats]],
    ) -> list[pa.Table]:
        items, warm, defined = cases.targets.values, cases.warm, ~np.isnan(correlation)
        self._add(MetricKey(candidates, "none", "all", "pru", None), np.nan_to_num(correlation), defined.astype(float))

        per_user, by_user = [], Ragged(ranks, cases.targets.offsets)
        groups = np.where(warm, held_out.groups.take(items, mode="clip"), -1)
        members = {"all": np.full(len(items), True), "cold": ~warm}
        members |= {name: groups == number for number, name in enumerate(GROUPS)}
        for weighting, (group, inside) in itertools.product(get_args(MetricWeighting), members.items()):
            accuracy = Accuracy.of(by_user.keep(inside), held_out.weights(items[inside], weighting))
            for k in held_out.settings.ks:
                values: dict[str, Floats] = {metric: accuracy.at(metric, k) for metric in ACCURACY_METRICS}
                for metric, value in values.items():
                    self._add(MetricKey(candidates, weighting, group, metric, k), value, accuracy.user_weights)
                if group == "all":
                    labels = {"candidates": candidates, "weighting": weighting, "k": k}
                    columns = {name: pa.repeat(label, len(by_user)) for name, label in labels.items()}
                    columns |= {"weight": accuracy.user_weights, "pru": pa.array(correlation, mask=~defined)}
                    per_user.append(pa.table({"row": cases.rows} | columns | values | leaning[k]))
        return per_user

    def _add(self, key: MetricKey, values: Floats, weights: Floats) -> None:
        self.sums[key] = np.array([weights @ values, weights.sum(), np.count_nonzero(weights)]) + self.sums.get(key, 0)


def _leaning(held_out: HeldOut, lists: Ragged) -> dict[str, Floats]:
    """Measure the bias of each user's list. That of an empty one is 0."""
    in_tail = held_out.groups[lists.values] == GROUPS.index("tail")
    lengths = np.maximum(lists.lengths, 1)
    parts = {"average_popularity": held_out.training_counts[lists.values], "tail_share": in_tail}
    return {name: np.bincount(lists.rows, part, len(lists)) / lengths for name, part in parts.items()}
