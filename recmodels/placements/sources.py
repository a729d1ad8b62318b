"""The sources of the placements that the model does not rank."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch

from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.query import Query
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, best_first, paired
from tailwise.recmodels.placements.baskets import by_basket, last_basket
from tailwise.recmodels.placements.sales import Sales, lately
from tailwise.recmodels.policy.filter import Filter
from tailwise.recmodels.retriever import Retriever
from tailwise.recmodels.sources.base import Excluded, best_of
from tailwise.recmodels.sources.catalogue import Catalogue
from tailwise.recmodels.sources.scores import Shared

_HISTORY = 1000
"""So many of a user's newest events are read."""
Reasons = tuple[list[str | None], Ints]
"""For each listed item some words, and the item whose name follows them, or -1."""


class PlacementSource(ABC):
    """Retrieves and ranks the items of one kind of placement."""

    usual_knob = 0.0
    reason: str

    def __init__(self, catalogue: Catalogue, rules: Filter, retriever: Retriever, sales: Callable[[], Sales]) -> None:
        self.catalogue, self.filter, self.retriever, self.sales = catalogue, rules, retriever, sales

    @abstractmethod
    def best(self, query: Query, closed: Bools, n: int, knob: float) -> Lists:
        """Give each user's ``n`` best open items. The knob times ln(events + 1) comes off each score."""

    def reasons(self, query: Query, items: Ragged) -> Reasons:
        return [self.reason] * len(items.values), np.full(len(items.values), -1)

    def best_of(self, items: Ragged, scores: Floats, n: int, knob: float) -> Lists:
        return best_of(items, scores - knob * np.log1p(self.catalogue.counts[items.values]), n)


class _ForEveryone(PlacementSource):
    @property
    @abstractmethod
    def scores(self) -> Floats:
        """Each item's, or -inf for one that does not belong."""

    def best(self, query: Query, closed: Bools, n: int, knob: float) -> Lists:
        scores = self.scores - knob * np.log1p(self.catalogue.counts) if knob else self.scores
        order = np.argsort(-scores, kind="stable") if knob else self._order
        excluded = Excluded(self.filter.seen(query), torch.as_tensor(closed))
        return Shared(len(query), torch.tensor(scores).float(), order).best(excluded, n)

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(-self.scores, kind="stable")


class Trending(_ForEveryone):
    """What sells now: at the time scale that the model has found best, or else over the log's last few hundredths."""

    @cached_property
    def scores(self) -> Floats:
        return self.sales().selling if self.retriever.selling is None else self.retriever.selling

    def reasons(self, query: Query, items: Ragged) -> Reasons:
        sells = self.scores[items.values] > np.median(self.scores)
        return ["trending" if own else None for own in sells], np.full(len(sells), -1)


class New(_ForEveryone):
    """The items that first sold in the log's newest tenth, by how well they sell, and then those that never have."""

    reason = "new"

    @cached_property
    def scores(self) -> Floats:
        sales = self.sales()
        unsold = (sales.baskets == 0) & (self.catalogue.counts == 0)
        return np.where(sales.is_new, sales.selling, np.where(unsold, sales.selling - 1, -np.inf))


class BuyAgain(PlacementSource):
    """The user's own items: by their chance where the model has learned when one is due, or else by how lately."""

    reason = "you took it before"

    def best(self, query: Query, closed: Bools, n: int, knob: float) -> Lists:
        events = self.filter.repeatable(query).tail(_HISTORY)
        keys, at = np.unique(events.pairs, return_inverse=True)
        items = Ragged.of_pairs(keys, len(query))
        scores = np.log(np.bincount(at, lately(events)))
        if self.retriever.knows_repeats:
            known = items.values < self.retriever.ranker.size
            chances = self.retriever.at(0.0).scores(query, items.keep(known))
            scores[known] = chances
            scores[~known] = np.median(chances) if len(chances) else 0
        free = ~closed[items.values]
        return self.best_of(items.keep(free), scores[free], n, knob)


class Similar(PlacementSource):
    """The items that could take the place of the basket's last one, or of the history's."""

    reason = "like"

    def best(self, query: Query, closed: Bools, n: int, knob: float) -> Lists:
        found = self.retriever.similar(_newest(query), n, closed, self.filter.seen(query), knob)
        return Lists(found.items, found.scores.astype(np.float32))

    def reasons(self, query: Query, items: Ragged) -> Reasons:
        return [self.reason] * len(items.values), _newest(query)[items.rows]


class BoughtTogether(PlacementSource):
    """What completes a basket. With none given, that is the history's last, and the events before it are habits."""

    usual_knob = 0.2

    @torch.no_grad()
    def best(self, query: Query, closed: Bools, n: int, knob: float) -> Lists:
        sales, (baskets, own) = self.sales(), _baskets(query)
        own = own if query.disliked is None else own.without(query.disliked)
        items, features = sales.candidates(baskets, own, self.filter.seen(query), closed, n)
        return self.best_of(items, sales.ranker(features).numpy().astype(float), n, knob)

    def reasons(self, query: Query, items: Ragged) -> Reasons:
        """Name the item of the basket that has the greatest share of its own baskets with the listed one."""
        sales, baskets = self.sales(), _baskets(query)[0].distinct()
        links = sales.links.take(baskets.values)
        givers, keys = baskets.values[links.rows], paired(baskets.rows[links.rows], links.values)
        order = best_first(np.zeros(len(keys), np.int64), np.asarray(links.worth) / (sales.baskets[givers] + 1))
        causes = np.full(len(items.values), -1)
        _, listed, first = np.intersect1d(items.pairs, keys[order], return_indices=True)
        causes[listed] = givers[order][first]
        return ["bought together with" if cause >= 0 else None for cause in causes], causes


def _newest(query: Query) -> Ints:
    """Give each user's last item, or -1."""
    last, found = (query.histories if query.baskets is None else query.baskets).tail(1), np.full(len(query), -1)
    found[last.rows] = last.values
    return found


def _baskets(query: Query) -> tuple[Ragged, Ragged]:
    """Give each user's basket, and their events before it."""
    events = query.histories.tail(_HISTORY)
    if query.baskets is not None:
        return query.baskets, events
    events = by_basket(events)
    return events.keep(last := last_basket(events)), events.keep(~last)


SOURCES: dict[str, type[PlacementSource]] = {
    "buy_again": BuyAgain,
    "trending": Trending,
    "new": New,
    "similar": Similar,
    "bought_together": BoughtTogether,
}
