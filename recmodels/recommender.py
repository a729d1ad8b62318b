"""The one path from a query to its lists: retrieve, filter, rank and arrange. It needs neither Spark nor Ray."""

import copy
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import pairwise
from pathlib import Path
from typing import Self, Unpack

import numpy as np
import pyarrow as pa

from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.data.ids import Id, as_spelt_in, id_text
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.query import ExcludeSeen, Query, earlier_pages, list_length
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, spans
from tailwise.recmodels.explaining import Explainer
from tailwise.recmodels.models.store import Stored, load_model, load_users, served_folder
from tailwise.recmodels.placements.placements import ListRequest, Placements
from tailwise.recmodels.placements.sales import Sales, SalesOnDemand, load_sales
from tailwise.recmodels.policy.allocation import NARROW, WIDE, LikeliestUsers, Pricing, stakes_of
from tailwise.recmodels.policy.candidates import Candidates
from tailwise.recmodels.policy.exposure import Exposure
from tailwise.recmodels.policy.filter import Filter
from tailwise.recmodels.policy.overlay import LakeOverlay, Overlay
from tailwise.recmodels.policy.policy import Policy, load_policy
from tailwise.recmodels.policy.running_prices import RunningPrices
from tailwise.recmodels.policy.step import POOL, PolicyStep
from tailwise.recmodels.policy.steps import STEPS
from tailwise.recmodels.policy.value import item_values, value_prices
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.requests import checked_history, with_attributes
from tailwise.recmodels.retriever import Retriever
from tailwise.recmodels.settings.placements import BY_THE_MODEL, OF_AN_ITEM
from tailwise.recmodels.sources.base import Finder
from tailwise.recmodels.sources.bestsellers import Bestsellers, Fallback
from tailwise.recmodels.sources.catalogue import Catalogue
from tailwise.recmodels.sources.given import Given

Pairs = list[tuple[str, float]]
"""Item ids with their scores, best first."""
_WIDER = 8
"""A user whose list is short draws this many times as many candidates."""
_MILD_PRICE = 2.0
"""Live traffic draws few more candidates than usual while no floor has a price, and no cap's has risen by this."""
_PAST_PRICES = 1e4
"""The stake of a visitor with no history. All visitors are alike, so prices would give each the same few rare items."""


class Recommender:
    """Makes lists from a stored model. Evaluation, the gate, the tables, Python and HTTP all get theirs here.

    A history is given oldest first. Items in it that the model does not know are ignored. A model's ids are text, and
    a whole number stands for its digits.
    A user whom the model does not know is scored from the history alone. With no known item in the history, the
    ``fallback`` answers: what sells now or else the most popular training items, or with ``"none"`` nothing.

    If the folder holds a final fit, which has learned from the held-out events too, that answers, unless ``final`` is
    false. A history's ``times``, in Unix seconds, matter to the two-stage model and to one with ``time_gaps``.

    Unless it is given a ``policy``, answers follow the catalogue, the rules and the prices with which the run's lists
    were written. In a lake, its blocks, its stock and its forgotten users lie over those, as they stand at each request
    or as ``overlay`` gives them.
    """

    def __init__(
        self,
        folder: str | Path | Stored,
        device: str = "cpu",
        fallback: Fallback = "most_popular",
        final: bool = True,
        *,
        policy: Policy | None = None,
        overlay: Callable[[], Overlay | None] | None = None,
        sales: Callable[[], Sales] | None = None,
    ) -> None:
        self.folder, home = None, Path(folder) if isinstance(folder, str) else folder
        if overlay is None and policy is None and not isinstance(home, Stored) and home.parent.name == "models":
            overlay = LakeOverlay(home.parent.parent)
        self._overlay, self._loaded_under = overlay, (overlay and overlay()) or Overlay()
        self._closed: tuple[Overlay | None, Bools | None] | None = None
        counted = None if policy or isinstance(home, Stored) else load_sales(home)
        if isinstance(home, Stored):
            folder = home
        else:
            policy = policy or load_policy(home)
            self.folder = served_folder(home) if final and policy.final else home
            folder = load_model(self.folder)
        self.stored, self.policy = folder, policy or Policy()
        model, policy = folder.model.to(device), self.policy
        self.catalogue = Catalogue(folder.item_ids, model.popularity.count, folder.further_ids, policy.items)
        self.filter = Filter(
            policy.rules, self.catalogue.attributes, self.catalogue.excluded(policy.allow, policy.block)
        )
        bare = not (policy.rules.by_list or len(policy.prices) or isinstance(model.head, Given))
        bestsellers = Bestsellers(self.catalogue, policy.lifts, fallback, bare)
        self.values = item_values(policy.rules, self.catalogue.attributes)
        weight = policy.rules.value_weight
        by_value = value_prices(self.values, weight) if weight and self.values is not None else None
        self.retriever = Retriever(folder, self.catalogue, self.filter, bestsellers, policy.substitutes, by_value)
        self._steps = [step(policy, self.catalogue, self.filter) for step in STEPS]
        sales = SalesOnDemand(sales or counted, self.catalogue.ids)
        self.placements = Placements(policy, self.catalogue, self.filter, self.retriever, sales)
        self.explainer = Explainer(folder, self.catalogue, self.retriever, self.placements)
        self._prices = policy.prices_of(self.catalogue.ids)
        self.running: RunningPrices | None = None

    def keep_to(self, exposure: Exposure) -> None:
        """Hold groups' floors and caps over all lists that are asked for by ids from now on."""
        self.running = RunningPrices(exposure, self.catalogue) if exposure.floors or exposure.caps else None

    def count_written(self, item_ids: Sequence[str]) -> None:
        """Count a list that was served from a table towards those."""
        if self.running:
            self.running.count(self.catalogue.numbers(item_ids), self.filter.closed(self.excluded()), written=True)

    def sold(self, items: Ints, weights: Floats, span_events: int) -> None:
        """Move what sells now on by some newer events, oldest first, where ``span_events`` fall into a live span."""
        self.retriever.sold(items, weights, span_events)
        self.placements.sold(items, weights)

    def query(
        self,
        user_ids: pa.Array,
        events: Ragged | None = None,
        numbers: Ints | None = None,
        disliked: Ragged | None = None,
    ) -> Query:
        """Ask for these users' lists. ``numbers`` are those in the catalogue of their events' items, or -1."""

        def known(own: Ragged) -> Ragged:
            return own if numbers is None else own.renumbered(numbers)

        histories = Ragged(np.arange(0), np.zeros(len(user_ids) + 1, dtype=np.int64)) if events is None else events
        rows, attributes = self.user_rows(user_ids.to_pylist()), self.policy.users.of(user_ids)
        disliked = None if disliked is None else known(disliked)
        return Query(rows, known(histories), attributes, excluded=self.excluded(), disliked=disliked)

    def asked(
        self, users: Query, k: int | None, exclude_seen: ExcludeSeen | None, request: ListRequest
    ) -> tuple[Self, Query]:
        """Give the query of a request, and who answers it. The call's own keys win over the placement's."""
        for name in request.keys() - ListRequest.__annotations__.keys():
            raise TypeError(f"there is no option {name!r}; choose among {', '.join(ListRequest.__annotations__)}")
        earlier_pages(request.get("page", 1))
        own = self.placements[request.get("placement", "for_you")]
        hides = next(each for each in (exclude_seen, own.exclude_seen, users.exclude_seen) if each is not None)
        users = replace(users, k=list_length((own.k or users.k) if k is None else k), exclude_seen=hides)
        recommender = self if own.knob is None or own.kind not in BY_THE_MODEL else self.at(own.knob)
        return recommender, self.placements.shaped(users, own, request)

    def page(self, query: Query, page: int) -> Lists:
        """Make each user's list of the items that their earlier pages do not hold. So each page keeps the rules."""
        for _ in earlier_pages(page):
            query = query.after(self.lists(query).items)
        return self.lists(query)

    def lists(self, query: Query) -> Lists:
        """Make a list for each of the query's users."""
        pricing = self._pricing(query)
        offered = self.arranged(self.retrieved(query, pricing), query, pricing)
        return self.ordered(offered, self._chosen(offered, query, pricing), query)

    def ordered(self, offered: Candidates, chosen: Bools, query: Query) -> Lists:
        """Make lists of the chosen candidates. Prices have picked them, and have no say in their order."""
        refunds = self.retriever.refunds(query, offered, chosen) if query.kind in BY_THE_MODEL else None
        return offered.lists(chosen, refunds)

    def retrieved(self, query: Query, pricing: Pricing | None, floors: LikeliestUsers | None = None) -> Candidates:
        """Retrieve each user's best items that the filter lets through, and enough of them for a full list."""
        per_slot = POOL if floors or query.diversity or self.filter.quotas(query) else 1
        size = query.k * max(per_slot, *(step.per_slot for step in self._steps))
        found = self._best(query, size, pricing, floors)
        if self.retriever.finder is None:
            return self._filled(found, query, pricing, size * _WIDER, found.items.lengths >= size)
        return self._filled(found, query, pricing, size, np.full(len(query), True))

    def arranged(self, found: Candidates, query: Query, pricing: Pricing | None) -> Candidates:
        """Apply the policy's steps, and give the candidates from which the lists are chosen."""
        quotas = self.filter.quotas(query) is not None  # without which no step can leave a list short
        return self._filled(found, query, pricing, query.k * POOL * _WIDER, np.full(len(query), quotas), self._steps)

    def depends_on_length(self, query: Query) -> bool:
        """Tell whether a longer list may start with other items."""
        mixes = query.exploring or self.policy.rules.diversity or query.exclude_seen == "mostly"
        return bool(mixes or self.retriever.has_prices)

    def scores(self, query: Query, candidates: Ragged) -> Floats:
        """Score each user's own candidates, as for one list. NaN is for item -1, and one that is closed to its user."""
        items = candidates.values.copy()
        for rows, closed in self.filter.audiences(query):
            own = spans(candidates.offsets[rows], candidates.lengths[rows])
            items[own[closed[items[own]]]] = -1
        retriever, scores = self.retriever, self.retriever.scores(query, Ragged(items, candidates.offsets))
        return retriever.ranker.reranked(retriever.known(query.histories), candidates, scores, retriever.knob)

    def item_lists(self, items: Ints, k: int | None, excluded: Bools | None, request: ListRequest) -> Lists:
        """Make a list for each of some items, as for a visitor who has it in hand. Item -1 gets none."""
        baskets = Ragged(items, np.arange(len(items) + 1)).keep(items >= 0)
        nobody = Attributes(pa.array([""] * len(items), pa.string()))
        visitors = Query(np.full(len(items), -1), baskets.tail(0), nobody, excluded=excluded, baskets=baskets)
        recommender, query = self.asked(visitors.after(baskets), k, None, ListRequest(placement="similar") | request)
        if query.kind not in OF_AN_ITEM or "basket" in request:
            raise ValueError(f"an item's list is of the kind {' or '.join(OF_AN_ITEM)}, and takes no basket")
        found = recommender.page(query, request.get("page", 1))
        return Lists(found.items.keep(known := items[found.items.rows] >= 0), found.scores[known])

    def at(self, knob: float) -> Self:
        """Give the same with another value of the knob."""
        return self._with(self.retriever.at(knob))

    def of_bestsellers(self) -> Self:
        """Give the same policy on the bestsellers, in place of the model."""
        return self._with(self.retriever.of_bestsellers())

    def within(self, finder: Finder | None) -> Self:
        """Give the same with its candidates from an index, for all users to whom that gives enough."""
        return self._with(self.retriever.within(finder))

    def recommend(
        self,
        history: Sequence[Id],
        user_id: Id | None = None,
        k: int | None = None,
        exclude_seen: ExcludeSeen | None = None,
        allow: Iterable[Id] | None = None,
        block: Iterable[Id] | None = None,
        times: Sequence[int] | None = None,
        attributes: Mapping[str, object] | None = None,
        worth: Sequence[float] | None = None,
        **request: Unpack[ListRequest],
    ) -> Pairs:
        """Give up to ``k`` (item id, score) pairs, best first, of the allowed items that are not blocked.

        By default ``k`` is the placement's or 10, and seen items are left out as in the run's lists. ``attributes`` are
        the user's, in place of any that are stored, and ``worth`` says how much each event of the history counts.
        """
        query = self.asker(history, user_id, times, attributes, worth)
        return self.recommend_together([query], k, exclude_seen, allow, block, **request)[0]

    def recommend_together(
        self,
        askers: Sequence[Query],
        k: int | None = None,
        exclude_seen: ExcludeSeen | None = None,
        allow: Iterable[Id] | None = None,
        block: Iterable[Id] | None = None,
        **request: Unpack[ListRequest],
    ) -> list[Pairs]:
        """Do as ``recommend`` for several users, from ``asker``. That costs little more than one does."""
        alike: dict[object, list[int]] = {}
        for place, own in enumerate(askers):
            events = own.histories
            shape = events.times is None, events.worth is None, not len(events.values), *own.attributes.columns
            alike.setdefault(shape, []).append(place)
        found, excluded, running = dict[int, Pairs](), self.excluded(allow, block), self.running
        for places in alike.values():
            users = Query.concat([askers[place] for place in places])
            prices = running.prices if running else None
            users = replace(users, exclude_seen=self.exclude_seen, excluded=excluded, prices=prices)
            recommender, query = self.asked(users, k, exclude_seen, request)
            lists = recommender.page(query, request.get("page", 1))
            if running and query.kind in BY_THE_MODEL:
                running.count(lists.items.values, self.filter.closed(query.excluded))
            found |= zip(places, self._in_ids(lists), strict=True)
        return [found[place] for place in range(len(askers))]

    def asker(
        self,
        history: Sequence[Id],
        user_id: Id | None = None,
        times: Sequence[int] | None = None,
        attributes: Mapping[str, object] | None = None,
        worth: Sequence[float] | None = None,
        disliked: Sequence[Id] = (),
    ) -> Query:
        """Check one user's side of a request, and make a query of it."""
        user_id = None if user_id is None or self.has_forgotten(user_id) else self._spelt(user_id)
        described = -1 if user_id is None else self._described.get(user_id, -1)
        events = checked_history(self.catalogue.numbers(history), times, worth)
        own, refused = with_attributes(self.policy, described, attributes or {}), self.catalogue.numbers(disliked)
        return Query(self.user_rows([user_id]), events, own, disliked=checked_history(refused, None, None))

    def explain(
        self, asker: Query, listed: Iterable[tuple[str, float | None]], **request: Unpack[ListRequest]
    ) -> list[tuple[float | None, str | None]]:
        """Give a chance and a reason for each pair of one user's list, or None for one that cannot be told."""
        asker = self.asked(asker, None, None, request)[1]
        scores = dict(listed)
        items = Ragged(self.catalogue.numbers(list(scores)), np.array([0, len(scores)]))
        if (items.values < 0).any():
            raise ValueError(f"the model does not know the item {list(scores)[items.values.argmin()]!r}")
        found = self.explainer.explain(asker, items, np.array([score is None for score in scores.values()], bool))
        chances = (None if math.isnan(chance) else chance for chance in found.chances.tolist())
        return list(zip(chances, found.reasons, strict=True))

    def score(
        self, history: Sequence[Id], items: Sequence[Id], user_id: Id | None = None, times: Sequence[int] | None = None
    ) -> list[float | None]:
        """Give a score for each item, before any rule. None is for an item that the model does not know."""
        numbers = self.catalogue.numbers(items)
        query = self.asker(history, user_id, times)
        scores = self.retriever.scores(query, Ragged(numbers, np.array([0, len(numbers)])))
        return [None if math.isnan(score) else score for score in scores.tolist()]

    def similar(
        self,
        item_id: Id,
        k: int | None = None,
        allow: Iterable[Id] | None = None,
        block: Iterable[Id] | None = None,
        **request: Unpack[ListRequest],
    ) -> Pairs:
        """Give up to ``k`` (item id, score) pairs, best first, of the items like one, or bought with it."""
        lists = self.item_lists(self.catalogue.numbers([item_id]), k, self.excluded(allow, block), request)
        return self._in_ids(lists)[0]

    @cached_property
    def ranker(self) -> Ranker:
        """The model's own ranking of the items that it has learned, before any policy."""
        own = self.retriever.ranker
        return own if own.size == self.catalogue.known else self.stored.model.ranker()

    @property
    def exclude_seen(self) -> ExcludeSeen:
        """Whether lists leave seen items out, unless a request says: as in the run's own, if it has written any."""
        if self.policy.exclude_seen is not None:
            return self.policy.exclude_seen
        return "mostly" if self.retriever.knows_repeats else not self.stored.model.settings.blend.weighs_repeats

    def excluded(self, allow: Iterable[Id] | None = None, block: Iterable[Id] | None = None) -> Bools | None:
        """Mark the items that are blocked or sold out now, and those that a request's lists of ids rule out."""
        now, known = self._overlay() if self._overlay else None, self._closed
        if known is None or known[0] is not now:
            ids = now.closed(self.policy.rules.available) if now else self.policy.blocked
            self._closed = known = now, self.catalogue.excluded(None, pa.array(ids, pa.string()))
        asked = None if allow is None and block is None else self.catalogue.excluded(allow, block)
        return known[1] if asked is None else asked if known[1] is None else asked | known[1]

    def has_forgotten(self, user_id: Id) -> bool:
        """Tell whether the lake has forgotten a user since this was loaded. They then count as a stranger."""
        now = self._overlay and self._overlay()
        return bool(now and now.has_forgotten(self._spelt(user_id), self._loaded_under))

    def user_rows(self, user_ids: Iterable[Id | None]) -> Ints:
        """Give each user's row in the model, or -1."""
        return np.array([-1 if user is None else self._users.get(id_text(user), -1) for user in user_ids], np.int64)

    def _spelt(self, user_id: Id) -> str:
        return as_spelt_in(ChainMap(self._users, self._described), id_text(user_id))

    def _pricing(self, query: Query) -> Pricing | None:
        if query.kind not in BY_THE_MODEL:
            return None
        known, stakes = query.histories.lengths > 0, stakes_of(query.histories)
        if query.prices is not None and not known.any():
            return Pricing(query.prices, stakes)
        prices = [own for own in (self._prices, query.prices) if own is not None]
        if not prices:
            return None
        total = reduce(np.add, prices)
        mild = total.min() >= 0 and (query.prices is None or query.prices.max() < _MILD_PRICE)
        return Pricing(total, np.where(known, stakes, _PAST_PRICES), NARROW if self.running and mild else WIDE)

    def _best(
        self, query: Query, size: int, pricing: Pricing | None, floors: LikeliestUsers | None = None
    ) -> Candidates:
        if query.kind in BY_THE_MODEL:
            return self.retriever.best(query, size, pricing, floors)
        return self.placements.best(query, size)

    def _filled(
        self,
        found: Candidates,
        query: Query,
        pricing: Pricing | None,
        size: int,
        hopeful: Bools,
        steps: Sequence[PolicyStep] = (),
    ) -> Candidates:
        """Apply the steps, and draw more candidates, exactly, for the ``hopeful`` users whose lists are then short."""
        while True:
            offered = reduce(lambda candidates, step: step.apply(candidates, query), steps, found)
            if not hopeful.any() or (steps and offered is found):
                return offered
            short = np.flatnonzero(hopeful & (offered.items.count(self._chosen(offered, query, pricing)) < query.k))
            if not len(short):
                return offered
            more = self.within(None)._best(query.take(short), size, pricing and pricing.take(short))
            found = Candidates.union(len(query), [(np.arange(len(query)), found), (short, more)])
            hopeful[short], size = more.items.lengths >= size, size * _WIDER

    def _with(self, retriever: Retriever) -> Self:
        other = copy.copy(self)
        other.retriever = retriever
        return other

    def _chosen(self, offered: Candidates, query: Query, pricing: Pricing | None) -> Bools:
        return offered.choose(query.k, None if pricing is None else pricing.values(offered), self.filter.quotas(query))

    def _in_ids(self, lists: Lists) -> list[Pairs]:
        pairs = list(zip(self.catalogue.ids.take(lists.items.values).to_pylist(), lists.scores.tolist(), strict=True))
        return [pairs[start:stop] for start, stop in pairwise(lists.items.offsets)]

    @cached_property
    def _described(self) -> dict[str, int]:
        return {user: row for row, user in enumerate(self.policy.users.ids.to_pylist())}

    @cached_property
    def _users(self) -> dict[str, int]:
        users = self.stored.users if self.folder is None else load_users(self.folder)
        return {} if users is None else dict(zip(*users.to_pydict().values(), strict=True))
