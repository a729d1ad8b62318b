"""The one way to measure a ranker or finished lists on held-out events."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
import pyarrow as pa

from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.query import JOBS
from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.evaluation.accuracy import by_knob
from tailwise.recmodels.evaluation.cases import Cases, HeldOut
from tailwise.recmodels.evaluation.hits import Hits, hit_metrics
from tailwise.recmodels.evaluation.intervals import Estimate, Means
from tailwise.recmodels.evaluation.likes import count_smoothed_likes
from tailwise.recmodels.evaluation.metric_table import MetricTable
from tailwise.recmodels.evaluation.subjects import Answer, Listed, Scored, Subject
from tailwise.recmodels.settings.evaluation import MetricWeighting, Selection


@dataclass(frozen=True)
class Measurement:
    """Accuracy and exposure at each knob, as sums that shards add. Accuracy is by user, so two can be compared."""

    held_out: HeldOut
    accuracy: dict[MetricWeighting, Means]
    exposure: Ints
    """(knobs, items): how often each item is listed. It has no columns if it was not asked for."""
    hits: Hits
    """In the top lists. Like ``exposure``, it may have no columns."""
    jobs: Means
    """With those, where lists hold repeats: the plain accuracy on discoveries at each knob, and then on repeats."""
    value: Means | None = None
    """What a list's hits are worth in money, if the subject knows that."""
    likes: Means | None = None
    """The smoothed like rate, if the subject was judged by random traffic."""
    table: MetricTable = field(default_factory=MetricTable)
    """Empty unless every metric was asked for."""
    per_user: list[pa.Table] = field(default_factory=list)
    """With the table, each user's metrics. The column ``row`` is the user's row in their shard."""

    def __add__(self, other: "Measurement") -> "Measurement":
        return Measurement(
            self.held_out,
            {weighting: own + other.accuracy[weighting] for weighting, own in self.accuracy.items()},
            self.exposure + other.exposure,
            self.hits + other.hits,
            self.jobs + other.jobs,
            self.value + other.value if self.value and other.value else None,
            self.likes + other.likes if self.likes and other.likes else None,
            self.table + other.table,
            self.per_user + other.per_user,
        )

    @property
    def has_cases(self) -> bool:
        """Whether any user had both a history and a target."""
        return bool(self.accuracy["none"].weights[0])

    def estimates(self, place: int = 0) -> dict[str, Estimate]:
        """Give one knob's accuracy by the name of each weighting, its metrics of bias and hits, and any others."""
        found: dict[str, Estimate] = {weighting: means[place] for weighting, means in self.accuracy.items()}
        found |= {name: Estimate(value) for name, value in self.held_out.bias(self.exposure[place]).items()}
        if self.hits.counts.size:
            spread = hit_metrics(self.hits.counts[place], self.held_out.groups)
            found |= {name: Estimate(value) for name, value in spread.items()} | {
                "items_hit": self.hits.items_hit(place)
            }
        for job, at in zip(JOBS, (place, len(self.exposure) + place), strict=True):
            found |= {job: self.jobs[at]} if self.jobs.weights[at] else {}
        return found | ({"likes": self.likes[place]} if self.likes else {})

    def points(self, knobs: Sequence[float]) -> list[dict[str, float]]:
        """Give the values of ``estimates`` with each ``knob``. Empty if there is no case."""
        return [
            {"knob": float(knob)} | {name: own.value for name, own in self.estimates(place).items()}
            for place, knob in enumerate(knobs if self.has_cases else ())
        ]


def measure(
    subject: Subject,
    held_out: HeldOut,
    shards: Iterable[Shard],
    figure: Selection,
    *,
    exposure: bool = True,
    every_metric: bool = False,
    cases_of: Callable[[Shard], Iterable[Cases]] | None = None,
) -> Measurement:
    """Measure a subject by one figure, plain and weighted, at all its knobs in one pass over the users.

    Without ``exposure``, a ranker need make no lists. ``every_metric`` fills the table too, at the first knob.
    ``cases_of`` gives a shard's cases, for a caller that keeps them or chooses among them.
    """
    knobs, judged = (subject.knobs, subject.judged) if isinstance(subject, Scored) else ((0.0,), ())
    k = max(figure.k, *held_out.settings.ks) if every_metric else figure.k
    size, values = len(held_out.counts) if exposure else 0, subject.values if isinstance(subject, Listed) else None
    found = Measurement(
        held_out,
        {weighting: Means.empty(len(knobs)) for weighting in get_args(MetricWeighting)},
        np.zeros((len(knobs), size), dtype=np.int64),
        Hits.empty(len(knobs), size),
        Means.empty(2 * len(knobs)),
        None if values is None else Means.empty(),
        Means.empty(len(knobs)) if judged else None,
    )
    for shard in shards:
        for cases in cases_of(shard) if cases_of else held_out.cases(shard, subject.room):
            answer = subject.answer(cases, k)
            if every_metric:
                ranks = answer.ranks(cases.targets, MetricTable.depth(cases, k))
                found.per_user.extend(found.table.count(held_out, cases, answer, ranks[0]))
            elif figure.candidates == "full" or exposure:
                ranks = answer.ranks(cases.targets, k)
            if exposure:
                _count_hits(found, cases, ranks, figure, values)
            if figure.candidates == "sampled":
                ranks = _sampled_ranks(answer, cases)
            for weighting, means in found.accuracy.items():
                of_targets = held_out.weights(cases.targets.values, weighting)
                by_user, weights = by_knob(ranks, cases.targets, of_targets, figure.metric, figure.k)
                means.count(cases.numbers, by_user, weights * cases.weights)
            for listed, lists in zip(found.exposure, answer.lists, strict=True) if exposure else ():
                np.add.at(listed, lists.values[(lists.places < figure.k) & (lists.values >= 0)], 1)
        if every_metric:
            found.table.count_users(held_out, shard)
        if found.likes:
            count_smoothed_likes(found.likes, held_out, shard, judged, knobs)
    return found


def _count_hits(found: Measurement, cases: Cases, ranks: Ints, figure: Selection, values: Floats | None) -> None:
    targets, won = cases.targets, ranks <= figure.k
    found.hits.count(cases.numbers, targets, won)
    if found.value and values is not None:
        worth = np.bincount(targets.rows, won[0] * values[targets.values], len(targets))
        found.value.count(cases.numbers, np.asarray(worth, dtype=float), np.ones(len(targets)))
    if found.held_out.exclude_seen is not True:
        again, apart = np.isin(targets.pairs, cases.histories.pairs), []
        for own in (~again, again):
            by_user, weights = by_knob(ranks[:, own], targets.keep(own), np.ones(own.sum()), figure.metric, figure.k)
            apart.append((by_user, np.broadcast_to(weights, by_user.shape)))
        found.jobs.count(cases.numbers, *map(np.concatenate, zip(*apart, strict=True)))


def _sampled_ranks(answer: Answer, cases: Cases) -> Ints:
    if answer.scored is None:
        raise ValueError("finished lists have no ranks among sampled negatives")
    return answer.scored.sampled_ranks(cases)
