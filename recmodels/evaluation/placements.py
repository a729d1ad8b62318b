"""Each placement on a task of its own, beside its simplest rival."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

import numpy as np
import torch

from tailwise.recmodels.data.query import K, Query
from tailwise.recmodels.data.ragged import Bools, Floats, Ragged, paired
from tailwise.recmodels.evaluation.accuracy import by_knob
from tailwise.recmodels.evaluation.cases import first_halves, ranks_in
from tailwise.recmodels.evaluation.intervals import Interval, ratio_of
from tailwise.recmodels.evaluation.jobs import decayed
from tailwise.recmodels.placements.baskets import by_basket, starts_basket
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.sources.base import Excluded, best_of
from tailwise.recmodels.sources.scores import Shared


class PlacementFigures(TypedDict):
    """NDCG@10 of a placement's lists and of its rival's, and how many items each lists."""

    task: str
    rival: str
    users: int
    ndcg: float
    rival_ndcg: float
    change: Interval
    items: int
    rival_items: int


class _Task(NamedTuple):
    query: Query
    targets: Ragged
    lists: Callable[[Query, Bools], Ragged]
    """The rival's, from a query and the items that are closed to it."""
    words: str
    rival: str


def measure_placements(recommender: Recommender, users: Query, later: Ragged) -> dict[str, PlacementFigures]:
    """Measure each placement but ``for_you`` that has any cases. The recommender knows nothing of ``later`` events."""
    found, tasks = {}, _Tasks(recommender, later)
    for name in recommender.placements.answerable:
        own, query = recommender.asked(users, K, None, {"placement": name})
        task: _Task = getattr(tasks, query.kind)(query)
        wanted = task.targets.without(own.filter.seen(replace(task.query, exclude_seen=query.exclude_seen is True)))
        cases = [
            (task.query.take(rows[asked]), targets.take(asked), closed)
            for rows, closed in own.filter.audiences(task.query)
            if len(asked := np.flatnonzero((targets := _open(wanted.take(rows), closed)).lengths))
        ]
        if cases:
            targets = Ragged.concat([each for _, each, _ in cases])
            ours = Ragged.concat([own.lists(query).items for query, _, _ in cases])
            theirs = Ragged.concat([task.lists(query, closed) for query, _, closed in cases])
            found[name] = _figures(task, targets, ours, theirs)
    return found


def _open(targets: Ragged, closed: Bools) -> Ragged:
    return targets.keep(~closed[targets.values]).distinct()


def _figures(task: _Task, targets: Ragged, ours: Ragged, theirs: Ragged) -> PlacementFigures:
    ranks = np.stack([ranks_in(lists, targets) for lists in (ours, theirs)])
    values = by_knob(ranks, targets, np.ones(len(targets.values)), "ndcg", K)[0]
    own, rival = (ratio_of(each, np.ones(len(targets))) for each in values)
    return PlacementFigures(
        task=task.words,
        rival=task.rival,
        users=len(targets),
        ndcg=own.value,
        rival_ndcg=rival.value,
        change=own.change_from(rival),
        items=len(np.unique(ours.values)),
        rival_items=len(np.unique(theirs.values)),
    )


@dataclass(frozen=True)
class _Tasks:
    """Has a method for each kind of placement."""

    recommender: Recommender
    later: Ragged

    def for_you(self, query: Query) -> _Task:
        return _Task(query, self.later, self._for_all(self._selling), "what is taken", "what sells now")

    def discover(self, query: Query) -> _Task:
        return self.for_you(query)._replace(words="what is taken for the first time")

    def trending(self, query: Query) -> _Task:
        return _Task(
            query, self.later, self._for_all(self.recommender.catalogue.counts), "what is taken", "bestsellers"
        )

    def new(self, query: Query) -> _Task:
        is_new = self.recommender.placements.sales().is_new
        rival = self._for_all(np.where(is_new, self.recommender.catalogue.counts, -np.inf))
        targets = self.later.keep(is_new[self.later.values])
        return _Task(query, targets, rival, "the new items that are taken", "new bestsellers")

    def buy_again(self, query: Query) -> _Task:
        def lists(query: Query, closed: Bools) -> Ragged:
            own = _open(self.recommender.filter.repeatable(query), closed)
            return best_of(own, decayed(query.histories, own), K).items

        repeats = self.later.without(self.later.without(self.recommender.filter.repeatable(query)))
        return _Task(query, repeats, lists, "what is taken again", "the user's recent items")

    def similar(self, query: Query) -> _Task:
        others = self.later.without(first := self.later.keep(self.later.places == 0))
        query = replace(query.after(first), baskets=first)
        return _Task(
            query, others.keep(others.places == 0), self._for_all(self._selling), "the next item", "what sells now"
        )

    def bought_together(self, query: Query) -> _Task:
        """Show half of each user's first basket. It is shuffled, as a log may have sorted its rows by item."""
        events = by_basket(self.later)
        numbers = np.cumsum(starts_basket(events))
        basket = events.keep(numbers == numbers[events.offsets[events.rows]]).distinct()
        order = np.argsort(basket.rows + np.random.default_rng(0).random(len(basket.values)))
        basket = basket.gather(order, basket.offsets)
        given = basket.keep(shown := basket.places < np.maximum(first_halves(basket.lengths), 1)[basket.rows])
        query = replace(query.after(given), baskets=given)
        return _Task(query, basket.keep(~shown), self._by_shared_baskets, "the rest of a basket", "shared baskets")

    @property
    def _selling(self) -> Floats:
        return self.recommender.placements.sales().selling

    def _for_all(self, scores: Floats) -> Callable[[Query, Bools], Ragged]:
        def lists(query: Query, closed: Bools) -> Ragged:
            shared = Shared(len(query), torch.tensor(scores).float(), np.argsort(-scores, kind="stable"))
            return shared.best(Excluded(self.recommender.filter.seen(query), torch.as_tensor(closed)), K).items

        return lists

    def _by_shared_baskets(self, query: Query, closed: Bools) -> Ragged:
        baskets, sales = query.baskets, self.recommender.placements.sales()
        assert baskets is not None
        links = sales.links.take(baskets.values)
        keys, at = np.unique(paired(baskets.rows[links.rows], links.values), return_inverse=True)
        scores = np.bincount(at, np.asarray(links.worth) / (sales.baskets[baskets.values[links.rows]] + 1), len(keys))
        pairs = replace(Ragged.of_pairs(keys, len(query)), worth=scores.astype(float))
        pairs = pairs.keep(~closed[pairs.values]).without(self.recommender.filter.seen(query))
        return best_of(pairs, np.asarray(pairs.worth), K).items
