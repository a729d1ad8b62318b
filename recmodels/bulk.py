"""Lists for all users at once, which is what an index, floors, caps and exploring are for.

The users lie in parts, in this process or in workers. The parts give and take only numbers for each item.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from tailwise.recmodels.data.groups import popularity_groups
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.query import ExcludeSeen, Exploring, Query
from tailwise.recmodels.data.ragged import Bools, Floats, Ints
from tailwise.recmodels.index.index import Index
from tailwise.recmodels.index.recall import widened
from tailwise.recmodels.index.report import IndexReport
from tailwise.recmodels.policy.allocation import LikeliestUsers, Pool, Pricing, stakes_of
from tailwise.recmodels.policy.candidates import Candidates
from tailwise.recmodels.policy.exploration import draw_weights
from tailwise.recmodels.policy.exposure import Exposure, NamedLimits
from tailwise.recmodels.policy.limits import ROUNDS, Limits, Prices
from tailwise.recmodels.policy.policy import PRICES
from tailwise.recmodels.policy.swaps import Swaps
from tailwise.recmodels.recommender import Recommender

T = TypeVar("T")

_DRAWS = 6
_REACH = 2.0
"""How far a price may grow after the first draw, in units of the score. Beyond, the pools no longer tell."""
_COSTS = (0.02, 0.2, 1.0, np.inf, np.inf)
"""The most that a swap may cost, in each pass over the parts. So the first part does not pay for all."""


@dataclass(frozen=True)
class BulkRequest:
    """What is asked of all users' lists together."""

    k: int
    exclude_seen: ExcludeSeen
    exposure: Exposure = field(default_factory=Exposure)
    explore: float = 0.0
    explore_rare: float = 0.0
    recall: float = 1.0
    """Below 1, the lists come from an index that has this recall, if there is one."""
    most_per: Mapping[str, int] | None = None
    """The query's. The rounds of an allocation take it from here, as a lake's query costs reading a shard."""

    def asked(self, users: Query, recommender: Recommender, seed: tuple[int, ...]) -> Query:
        """Give the query for a part's users."""
        query = replace(users, k=self.k, exclude_seen=self.exclude_seen)
        if not self.explore:
            return query
        weights = draw_weights(recommender.catalogue, self.explore, self.explore_rare, self.exposure)
        return replace(query, exploring=Exploring(self.explore, weights, seed))


class UserPart(ABC):
    """Some of the users, with all that is kept for them while the lists are made."""

    request: BulkRequest

    @property
    @abstractmethod
    def recommender(self) -> Recommender:
        """Within the index, once there is one."""

    @property
    @abstractmethod
    def query(self) -> Query: ...

    @abstractmethod
    def keep(self, **state: Index | Pool | Bools) -> None:
        """Keep an ``index`` for all parts, or this one's ``pool`` or which of its candidates are ``chosen``."""

    @abstractmethod
    def allocated(self) -> tuple[Pool, Bools]:
        """Give the pool and the choice that were kept last."""

    def lists(self) -> Lists:
        """Give the finished lists, once ``prepare`` has run."""
        if not self.request.exposure:
            return self.recommender.lists(self.query)
        pool, chosen = self.allocated()
        return self.recommender.ordered(pool.offered, chosen, self.query)


class Everyone(Protocol):
    """All users, wherever their ``parts`` are kept."""

    @property
    def parts(self) -> int: ...

    def each(self, work: Callable[..., T], *arguments: Any, only: int | None = None) -> Iterator[T]:
        """Run ``work(part, *arguments)`` on each ``UserPart``, or on only one."""


class InOnePart(UserPart):
    """All users, in this process."""

    parts = 1

    def __init__(self, recommender: Recommender, users: Query, request: BulkRequest, seed: tuple[int, ...]) -> None:
        self.request, self._recommender, self._query = request, recommender, request.asked(users, recommender, seed)
        self._state: dict[str, Any] = {}

    @property
    def recommender(self) -> Recommender:
        return self._recommender.within(self._state.get("index"))

    @property
    def query(self) -> Query:
        return self._query

    def each(self, work: Callable[..., T], *arguments: Any, only: int | None = None) -> Iterator[T]:
        yield work(self, *arguments)

    def keep(self, **state: Index | Pool | Bools) -> None:
        self._state |= state

    def allocated(self) -> tuple[Pool, Bools]:
        return self._state["pool"], self._state["chosen"]


@dataclass(frozen=True)
class Prepared:
    """What came of preparing all users' lists."""

    index: IndexReport | None
    prices: pa.Table
    """Lists that are ranked by score less price nearly keep to the floors and caps."""
    unmet: list[str] | None
    """The floors and caps that could not be met. None if there are none to meet."""


def prepare(everyone: Everyone, request: BulkRequest, refuse: Callable[[str], Exception] | None = None) -> Prepared:
    """Build the index and allocate the slots, as far as the request asks for those.

    Limits that cannot possibly hold raise what ``refuse`` makes. Without that, they are met as nearly as may be.
    """
    report = next(everyone.each(_build_index, only=0)) if request.recall < 1 else None
    if not request.exposure:
        return Prepared(report, PRICES.empty_table(), None)
    slots = sum(int(exposure.sum()) for exposure in everyone.each(_draw, None, None, 0))
    named = next(everyone.each(_limits, slots, only=0))
    if refuse and (why := request.exposure.why_impossible(named.listable, slots)):
        raise refuse(why)
    prices, exposure = _allocate(everyone, named.limits)
    return Prepared(report, pa.table([named.item_ids, prices], schema=PRICES), named.unmet(exposure))


def _allocate(everyone: Everyone, limits: Limits) -> tuple[Floats, Ints]:
    """Leave lists in the parts that keep to the limits, or as nearly as swaps can bring them."""

    def summed(work: Callable[..., Ints], *arguments: Any) -> Ints:
        return np.asarray(sum(everyone.each(work, prices.of_items, *arguments)))

    prices, floors, missed = Prices(limits), limits.floors[: len(limits.of_item)], np.inf
    for draw in range(1, _DRAWS + 1):
        exposure = summed(_draw, floors * draw / everyone.parts, draw)
        prices.restart(_REACH * draw)
        for _ in range(ROUNDS):
            if not prices.adjust(exposure):
                break
            exposure = summed(_choose)
        # Pools that were drawn at other prices may lack what is best at these.
        stale = prices.of_items.any() if draw == 1 else prices.strained and draw < _DRAWS - 1
        for _ in range(ROUNDS):
            if not prices.relax(exposure):
                break
            exposure = summed(_choose)
        if stale:
            continue
        for most_cost, part in product(_COSTS, range(everyone.parts)):
            if limits.misses(exposure).any():
                (exposure,) = everyone.each(_mend, prices.of_items, exposure, limits, most_cost, only=part)
        before, missed = missed, np.abs(limits.misses(exposure)).sum()
        if not missed or missed >= before:
            break
    return prices.of_items, exposure


def _build_index(part: UserPart) -> IndexReport:
    shares = part.request.exposure.head_share, part.request.exposure.tail_share
    groups = popularity_groups(part.recommender.catalogue.counts, *shares)
    found = widened(part.recommender, part.query, groups, part.request.recall)
    if isinstance(found, str):
        return {"exact": found}
    part.keep(index=found[0])
    return {"probes": found[0].probes, "cells": len(found[0].cells), "recall": found[1]}


def _limits(part: UserPart, slots: int) -> NamedLimits:
    recommender = part.recommender
    return NamedLimits(
        part.request.exposure, recommender.catalogue, ~recommender.filter.closed(part.query.excluded), slots
    )


def _draw(part: UserPart, prices: Floats | None, floors: Floats | None, draw: int) -> Ints:
    """Add to a part's pool the best items at these prices, and each item with a floor for its likeliest users."""
    recommender, query, everyone = part.recommender, part.query, np.arange(len(part.query))
    if prices is None or floors is None:
        prices = floors = np.zeros(len(recommender.catalogue))
    pricing = Pricing(prices, stakes_of(query.histories))
    dealt = recommender.retriever.finder is not None or recommender.stored.model.settings.ranks_candidates
    likeliest = LikeliestUsers(floors, pricing.stakes, query.k, dealt, draw)
    found = [part.allocated()[0].drawn] if draw else []
    found += [recommender.retrieved(query, pricing, likeliest), likeliest.candidates()]
    drawn = Candidates.union(len(query), [(everyone, each) for each in found])
    part.keep(pool=(pool := Pool(drawn, recommender.arranged(drawn, query, pricing), pricing.stakes)))
    return _choose(part, prices, pool)


def _choose(part: UserPart, prices: Floats, pool: Pool | None = None) -> Ints:
    """Choose each list from its pool, and give the slots that every item then has."""
    pool = pool or part.allocated()[0]
    chosen = pool.offered.choose(
        part.request.k, pool.values(prices), part.recommender.filter.quotas_under(part.request.most_per)
    )
    part.keep(chosen=chosen)
    return np.bincount(pool.offered.items.values[chosen], minlength=len(prices))


def _mend(part: UserPart, prices: Floats, exposure: Ints, limits: Limits, most_cost: float) -> Ints:
    pool, chosen = part.allocated()
    swaps = Swaps(
        pool.offered.items,
        pool.values(prices),
        chosen,
        exposure,
        limits,
        part.recommender.filter.quotas_under(part.request.most_per),
    )
    swaps.mend(most_cost)
    part.keep(chosen=swaps.chosen)
    return swaps.exposure
