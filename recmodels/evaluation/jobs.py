"""Discoveries and repeats, measured apart and each beside its simplest rival. A sum of both is won by echoing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch

from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.query import K
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.evaluation.accuracy import by_knob
from tailwise.recmodels.evaluation.cases import Cases, HeldOut, ranks_in
from tailwise.recmodels.evaluation.hits import Hits
from tailwise.recmodels.evaluation.intervals import Means
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.sources.base import Excluded, best_of
from tailwise.recmodels.sources.repeats import own_items
from tailwise.recmodels.sources.scores import Shared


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
    hits: Hits
    """Of those lists."""
    expected: Floats
    """Their hits at each knob, if their scores are log-odds."""

    def __add__(self, other: "Jobs") -> "Jobs":
        return Jobs(*(own + getattr(other, name) for name, own in vars(self).items()))


@torch.no_grad()
def measure_jobs(subject: Scored, held_out: HeldOut, shards: Iterable[Shard], newcomer: float = 1.0) -> Jobs:
    """Measure a ranker that knows what sells now. A user who is new in the part weighs ``newcomer``."""
    ranker, knobs, selling = subject.ranker, subject.knobs, subject.ranker.source.selling_now()
    assert selling is not None
    order, n, size = selling.argsort(descending=True, stable=True).cpu().numpy(), len(knobs), len(held_out.counts)
    means = Means.empty(n + 1), Means.empty(n + 1), Means.empty(n)
    found = Jobs(*means, np.zeros((n, size), np.int64), Hits.empty(n, size), np.zeros(n))
    # Prices pick the few repeats of a mix too. A penalty leaves those to their chance.
    spreads = not held_out.exclude_seen or ranker.prices(1) is not None
    costs = spreads * ranker.costs.cpu().numpy()
    for cases in (cases for shard in shards for cases in held_out.cases(shard)):
        histories, weights = cases.histories, np.where(cases.users < 0, newcomer, 1.0)
        users, new = ranker.encode(cases.users, histories), cases.targets.without(histories)
        tops = ranker.tops(users, histories, K, knobs)
        trend = Shared(len(histories), selling, order).best(Excluded(histories), K).items
        _count(found.discoveries, cases, [*(top.items for top in tops), trend], new, weights)
        if held_out.exclude_seen is not True:
            own = own_items(histories, Excluded(histories.tail(0)))
            scores, again = users.at(own), cases.targets.without(new)
            repeats = [_repeats(own, scores, knob * costs, ranker.prices(knob) is not None) for knob in knobs]
            _count(found.repeats, cases, [*repeats, best_of(own, decayed(histories, own), K).items], again, weights)
            mixed = cases.mixed and ranker.mixed_tops(users, histories, K, knobs, K)
            tops = mixed or ranker.tops(users, cases.hidden, K, knobs)
        lists = [top.items for top in tops]
        found.expected[:] += [weights[top.items.rows] @ (0.5 + 0.5 * np.tanh(top.scores / 2)) for top in tops]
        found.hits.count(cases.numbers, cases.targets, _count(found.lists, cases, lists, cases.targets, weights) <= K)
        for exposure, listed in zip(found.exposure, lists, strict=True):
            np.add.at(exposure, listed.values, 1)
    return found


def _repeats(own: Ragged, scores: Floats, costs: Floats, by_chance: bool) -> Ragged:
    """List each user's best own items by score less cost, in that order or ``by_chance``."""
    values = scores - costs[own.values]
    picked = own.best(values, K)
    return best_of(own.keep(picked), (scores if by_chance else values)[picked], K).items


def _count(means: Means, cases: Cases, lists: list[Ragged], targets: Ragged, weights: Floats) -> Ints:
    """Add some users' NDCG, and give the ranks of their targets."""
    ranks = np.stack([ranks_in(own, targets) for own in lists])
    values, counted = by_knob(ranks, targets, np.ones(len(targets.values)), "ndcg", K)
    means.count(cases.numbers, values, counted * weights)
    return ranks


def decayed(histories: Ragged, own: Ragged) -> Floats:
    """Add up each user's events with each of their own items. One that is a third of the history back counts 1/e."""
    histories = replace(histories, worth=np.exp(-3 * histories.ages / histories.lengths[histories.rows]))
    histories = histories.keep(np.isin(histories.pairs, own.pairs))
    return np.asarray(np.bincount(np.searchsorted(own.pairs, histories.pairs), histories.worth, len(own.values)))
