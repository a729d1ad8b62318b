"""A recommender's placements: how a name and a request shape a query, and who answers it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypedDict, cast

import numpy as np

from tailwise.recmodels.data.ids import Id
from tailwise.recmodels.data.query import Query, user_blocks
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.placements.sales import SalesOnDemand
from tailwise.recmodels.placements.sources import SOURCES
from tailwise.recmodels.policy.candidates import Candidates
from tailwise.recmodels.policy.conditions import Boost, Conditions, ItemFilter, picks_by
from tailwise.recmodels.policy.filter import Filter
from tailwise.recmodels.policy.policy import Policy
from tailwise.recmodels.retriever import Retriever
from tailwise.recmodels.settings.placements import KINDS, PlacementSettings
from tailwise.recmodels.sources.catalogue import Catalogue


class ListRequest(TypedDict, total=False):
    """What any call for lists may ask."""

    placement: str
    """A built-in one, or one of those under the key ``placements``."""
    basket: Iterable[Id] | None
    """The items in hand, for ``bought_together`` and ``similar``. No list holds them."""
    filter: ItemFilter | None
    """Conditions on the catalogue's columns, as in ``{"category": ["mugs", "cups"], "price": {"max": 20}}``."""
    boost: Sequence[Boost] | None
    """As in ``[{"filter": {"brand": "Acme"}, "by": 2}]``, which doubles the odds of those items."""
    page: int
    """From 1. A later page holds nothing of the earlier ones."""


class Placements:
    """The built-in placements and the policy's own."""

    def __init__(
        self, policy: Policy, catalogue: Catalogue, rules: Filter, retriever: Retriever, sales: SalesOnDemand
    ) -> None:
        named = dict.fromkeys(KINDS, PlacementSettings()) | dict(policy.placements)
        self._settings = {name: own.named(name) for name, own in named.items()}
        self._most_per, self._filter, self._conditions = policy.rules.most_per, rules, Conditions(catalogue.attributes)
        self._catalogue, self._retriever, self.sales = catalogue, retriever, sales
        self.sources = {kind: source(catalogue, rules, retriever, sales) for kind, source in SOURCES.items()}

    def __getitem__(self, name: str) -> PlacementSettings:
        if name not in self._settings:
            raise ValueError(f"there is no placement {name!r:.80}; choose among {', '.join(self._settings)}")
        return self._settings[name]

    @property
    def answerable(self) -> dict[str, PlacementSettings]:
        """All but ``for_you``, and but those of similar items under a model that can tell none."""
        tells = self._retriever.tells_likeness
        return {
            name: own for name, own in self._settings.items() if name != "for_you" and (tells or own.kind != "similar")
        }

    def sold(self, items: Ints, weights: Floats) -> None:
        """Move the sales on by some newer events, and have the sources forget what they had worked out."""
        self.sales.sold(items, weights, float(self._catalogue.counts.sum()))
        for kind, own in self.sources.items():
            self.sources[kind] = type(own)(own.catalogue, own.filter, own.retriever, own.sales)

    def shaped(self, query: Query, own: PlacementSettings, request: ListRequest) -> Query:
        """Give a query a placement's kind and policy, and then a request's basket, filter and boosts."""
        query = replace(
            query, kind=own.kind or "for_you", most_per=own.most_per, diversity=own.diversity, knob=own.knob
        )
        if own.kind == "discover":
            query = query.after(query.histories)
        if (basket := request.get("basket")) is not None:
            items = (numbers := self._catalogue.numbers(basket))[numbers >= 0]
            baskets = Ragged.tiled(items, len(query))
            query = replace(query.after(baskets), baskets=baskets)
        query = self._narrowed(query, own.filter or None, cast(Sequence[Boost], own.boost))
        return self._narrowed(query, request.get("filter"), request.get("boost"))

    def best(self, query: Query, size: int) -> Candidates:
        """Retrieve so many items for each user, from the source of the query's kind."""
        source = self.sources[query.kind]
        knob = source.usual_knob if query.knob is None else query.knob
        parts = [
            (rows, source.best(query.take(rows), level, size, knob))
            for audience, closed in self._filter.audiences(query)
            for level in query.levels(closed)
            for rows in user_blocks(audience, query.histories)
        ]
        return Candidates.union(len(query), parts)

    def _narrowed(self, query: Query, filter: ItemFilter | None, boost: Sequence[Boost] | None) -> Query:
        """``most_per`` does not hold for a column that the filter picks by."""
        if boost and (gains := self._conditions.gains(boost)).any():
            query = replace(query, boosts=gains if query.boosts is None else gains + query.boosts)
        if filter is None:
            return query
        others, most_per = ~self._conditions.met(filter), self._most_per if query.most_per is None else query.most_per
        most_per = {name: most for name, most in most_per.items() if not picks_by(filter, name)}
        excluded = others if query.excluded is None else np.logical_or(others, query.excluded)
        within = next((own for own in filter.values() if isinstance(own, str)), query.within)
        return replace(query, excluded=excluded, most_per=most_per, within=within)
