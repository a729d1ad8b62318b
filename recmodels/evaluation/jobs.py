"""Discoveries and repeats, measured apart and each beside its simplest rival. A sum of both is won by echoing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch

from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.evaluation.accuracy import by_knob
from tailwise.recmodels.evaluation.cases import Cases, HeldOut, ranks_in
from tailwise.recmodels.evaluation.intervals import Means
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.sources.base import Excluded, best_of
from tailwise.recmodels.sources.repeats import own_items
from tailwise.recmodels.sources.scores import Shared

K = 10


@dataclass(frozen=True)
class Jobs:
    """NDCG@10 at each knob, as sums that shards add."""

    discoveries: Means
    """Of lists of new items, on the targets that are new to their user. The last mean is that of what sells now."""
    repeats: Means
    """Of lists of each user's own items, on the other targets. The last is that of their own decayed history."""
    lists: Means
    """Of the lists under ``exclude_seen``, on all their targets."""
    exposure: Ints
    """(knobs, items): how often those lists hold each item."""

    def __add__(self, other: "Jobs") -> "Jobs":
        return Jobs(*(own + getattr(other, name) for name, own in vars(self).items()))


@torch.no_grad()
def measure_jobs(subject: Scored, held_out: HeldOut, shards: Iterable[Shard], newcomer: float = 1.0) -> Jobs:
    """Measure a ranker that knows what sells now. A user who is new in the part weighs ``newcomer``."""
    ranker, knobs, selling = subject.ranker, subject.knobs, subject.ranker.source.selling_now()
    assert selling is not None
    order, costs = selling.argsort(descending=True, stable=True).cpu().numpy(), ranker.costs.cpu().numpy()
    n = len(knobs)
    found = Jobs(Means.empty(n + 1), Means.empty(n + 1), Means.empty(n), np.zeros((n, len(held_out.counts)), np.int64))
    for cases in (cases for shard in shards for cases in held_out.cases(shard)):
        histories, weights = cases.histories, np.where(cases.users < 0, newcomer, 1.0)
        users, new = ranker.encode(cases.users, histories), cases.targets.without(histories)
        lists = [top.items for top in ranker.tops(users, histories, K, knobs)]
        trend = Shared(len(histories), selling, order).best(Excluded(histories), K).items
        _count(found.discoveries, cases, [*lists, trend], new, weights)
        if held_out.exclude_seen is not True:
            own = own_items(histories, Excluded(histories.tail(0)))
            scores, spread = users.at(own), not held_out.exclude_seen  # the few repeats of a mix go by their chance
            repeats = [scores - spread * knob * costs[own.values] for knob in knobs] + [decayed(histories, own)]
            again = cases.targets.without(new)
            _count(found.repeats, cases, [best_of(own, each, K).items for each in repeats], again, weights)
            hidden = ranker.but_repeats(users, histories, histories, K) if cases.mixed else cases.hidden
            lists = [top.items for top in ranker.tops(users, hidden, K, knobs)]
        _count(found.lists, cases, lists, cases.targets, weights)
        for exposure, listed in zip(found.exposure, lists, strict=True):
            np.add.at(exposure, listed.values, 1)
    return found


def _count(means: Means, cases: Cases, lists: list[Ragged], targets: Ragged, weights: Floats) -> None:
    ranks = np.stack([ranks_in(own, targets) for own in lists])
    values, counted = by_knob(ranks, targets, np.ones(len(targets.values)), "ndcg", K)
    means.count(cases.numbers, values, counted * weights)


def decayed(histories: Ragged, own: Ragged) -> Floats:
    """Add up each user's events with each of their own items. One that is a third of the history back counts 1/e."""
    histories = replace(histories, worth=np.exp(-3 * histories.ages / histories.lengths[histories.rows]))
    histories = histories.keep(np.isin(histories.pairs, own.pairs))
    return np.asarray(np.bincount(np.searchsorted(own.pairs, histories.pairs), histories.worth, len(own.values)))
