"""The first half of the path: from a query to each user's best candidates that the filter lets through."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.query import Query, user_blocks
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.models.growing import can_grow, grown
from tailwise.recmodels.models.knob import Knob
from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.policy.allocation import LikeliestUsers, Pricing
from tailwise.recmodels.policy.candidates import Candidates
from tailwise.recmodels.policy.filter import Filter
from tailwise.recmodels.policy.launching import Launching, launched
from tailwise.recmodels.policy.rerankers.prices import PricedRanker
from tailwise.recmodels.ranking.two_stage import TwoStage
from tailwise.recmodels.retrieval.trend import moved_on
from tailwise.recmodels.sources.base import ALL, Excluded, Finder, Scores
from tailwise.recmodels.sources.bestsellers import Bestsellers
from tailwise.recmodels.sources.catalogue import Catalogue
from tailwise.recmodels.sources.given import Given
from tailwise.recmodels.sources.scores import Matrix, Scaled, Sparse
from tailwise.recmodels.sources.similar import SimilarItems

_SELLING = 1 / 16
"""In live spans, the half-life by which posted events take over what sells now."""
_ALL_PRICED = 2048
"""Under floors and caps, a catalogue up to this size is scored whole, even by a model that has a shortlist."""


class Retriever:
    """Asks the sources for scores and best items: the model's for a user whom it can score, or else the bestsellers."""

    def __init__(
        self,
        stored: Stored,
        catalogue: Catalogue,
        rules: Filter,
        bestsellers: Bestsellers,
        substitutes: bool,
        value_prices: Floats | None = None,
    ) -> None:
        self._value_prices = value_prices
        self._catalogue, self._filter, self._substitutes = catalogue, rules, substitutes
        if len(new := np.arange(catalogue.known, len(catalogue))) and can_grow(stored.model):
            stored = replace(stored, model=grown(stored.model, catalogue.features.take(new)))
        self._stored, self._given = stored, stored.model.head if isinstance(stored.model.head, Given) else None
        self.ranker, self.knob = stored.model.ranker(), stored.knob
        self._bestsellers = bestsellers.by(selling := self.ranker.source.selling_now())
        self.selling: Floats | None = None
        """The logarithm of how well each item of the catalogue sells now, if the model keeps track of that."""
        if selling is not None:
            own = np.asarray(selling.cpu(), dtype=float)
            self.selling = np.pad(own, (0, len(catalogue) - len(own)), constant_values=own.min() - 1)
        self.finder: Finder | None = None
        self._personal = True
        self._prices, self._launching = self._prices_now(), None
        if isinstance(head := stored.model.head, TwoStage) and len(new):
            self._launching = Launching(float(head.keen), slice(catalogue.known, len(catalogue)))

    def at(self, knob: float) -> Self:
        """Give the same with another value of the knob, which for a model that has none is the penalty's."""
        other = copy.copy(self)
        other.knob, other.ranker, other.finder = knob, self._knob.ranker, None  # an index is for one knob
        other._prices = other._prices_now()
        return other

    def sold(self, items: Ints, weights: Floats, span_events: int) -> None:
        """Move on the model's trend, if it has one, and what sells now. That is of the catalogue's new items too."""
        if isinstance(head := self._stored.model.head, TwoStage) and (known := items < head.size).any():
            head.trend.sold(items[known], weights[known], span_events)
        if self.selling is not None:
            self.selling = moved_on(self.selling[:, None], [_SELLING * span_events], items, weights)[:, 0]
            self._bestsellers = self._bestsellers.by(torch.tensor(self.selling).float())

    def of_bestsellers(self) -> Self:
        """Give the same with the bestsellers for every user."""
        other = self.within(None)
        other._personal = False
        return other

    def within(self, finder: Finder | None) -> Self:
        """Give the same with its candidates from an index."""
        other = copy.copy(self)
        other.finder = finder
        return other

    @torch.no_grad()
    def best(
        self, query: Query, size: int, pricing: Pricing | None, floors: LikeliestUsers | None = None
    ) -> Candidates:
        """Retrieve so many items for each user, by score or at their prices. ``floors`` are shown every block."""
        finder = self.finder
        if not self.ranker.pointwise and (pricing or self.ranker.size < len(self._catalogue)):
            finder = None  # as any item's place in a new order of all items may be asked for
        finder = finder.at(pricing.prices) if finder and pricing else finder
        parts: list[tuple[Ints, Candidates | Lists]] = []
        new = np.full(len(query), -1)
        for audience, closed in self._filter.audiences(query):
            marks, levels = self._marks(closed), list(map(self._marks, query.levels(closed)))
            for rows, modelled in self._blocks(query, audience, finder is not None):
                users, own_finder = query if len(query) == 1 else query.take(rows), finder if modelled else None
                seen, lazy = self._filter.seen(users), own_finder is not None
                if not modelled:
                    added_to = pricing is not None or query.boosts is not None
                    scores = self._bestsellers.scores(users, self.ranker.device, added_to, self._personal)
                else:
                    scores = self.ranker.encode(users.rows, self.known(users.histories), lazy)
                if users.exclude_seen == "mostly":
                    own_items, priced = self._filter.repeatable(users), self.priced(scores) if modelled else scores
                    seen = self.ranker.but_repeats(priced, seen, own_items, users.k, marks)
                scores = self.priced(self._finished(scores, users, Excluded(seen, marks))) if modelled else scores
                if self._launching and modelled:
                    launches = self._launching.best(users.histories, scores, Excluded(seen, marks))
                    new[rows[launches.rows]] = launches.values
                if pricing is None:
                    parts += [(rows, scores.best(Excluded(seen, level), size, own_finder)) for level in levels]
                    continue
                if not own_finder and not (scores.shortlists and scores.size > _ALL_PRICED):
                    scores = Matrix(scores.of(ALL))
                for excluded in (Excluded(seen, level) for level in levels):
                    best, own = pricing.take(rows).best(scores, excluded, size, own_finder)
                    parts.append((rows, Candidates(best.items, own)))
                    if floors is not None:
                        floors.see(rows, scores, excluded, best)
        found = Candidates.union(len(query), parts)
        return launched(found, new, query.k) if new.max(initial=-1) >= 0 else found

    def priced(self, scores: Scores) -> Scores:
        """Take off the model's scores the prices by which lists are picked: those of spreading and of value."""
        return scores if self._prices is None else Scaled(scores, self._prices[: scores.size])

    def refunds(self, query: Query, offered: Candidates, chosen: Bools) -> Floats | None:
        """Give what turns each chosen candidate's score back into the model's, if prices or a launch have moved it."""
        if not self.has_prices:
            return None
        items, found = offered.items, np.zeros(len(chosen))
        modelled = self.modelled(query)[items.rows]
        if self._prices is not None:
            found += self._prices.cpu().numpy()[items.values] * modelled
        if self._launching:
            new = chosen & modelled & (items.values >= self._catalogue.known) & np.isfinite(offered.scores)
            if (new := new & (self._launching.draws(query.histories) >= 0)[items.rows]).any():
                found[new] = np.minimum(self.scores(query, items.keep(new)) - offered.scores[new], found[new])
        return found

    @torch.no_grad()
    def scores(self, query: Query, items: Ragged) -> Floats:
        """Score each user's own items. NaN is for item -1, and for a pair that nothing gives a score."""
        found = np.full(len(items.values), np.nan)
        entries = Ragged(np.arange(len(found)), items.offsets).keep(items.values >= 0)
        for rows, modelled in self._blocks(query, np.flatnonzero(entries.lengths), lazy=False):
            own, users = entries.take(rows), query.take(rows)
            scores = self.model_scores(users) if modelled else self._bestsellers.scores(users, self.ranker.device)
            found[own.values] = scores.at(Ragged(items.values[own.values], own.offsets))
        return np.where(np.isfinite(found), found, np.nan)

    @torch.no_grad()
    def similar(self, items: Ints, k: int, closed: Bools, hidden: Ragged, knob: float) -> Candidates:
        """Retrieve the ``k`` items most like each of these, but for its ``hidden`` ones. Item -1 has none."""
        known, marks, parts = np.flatnonzero(items >= 0), self._marks(closed), []
        costs = torch.tensor(knob * np.log1p(self._catalogue.counts), device=self.ranker.device).float()
        for some, scores in (self._similar.substitutes if self._substitutes else self._similar.scores)(items[known]):
            itself = Ragged(items[known[some]], np.arange(len(some) + 1))
            scores = Scaled(scores, costs[: scores.size]) if knob else scores
            parts.append((known[some], scores.best(Excluded(itself.joined(hidden.take(known[some])), marks), k)))
        return Candidates.union(len(items), parts)

    @torch.no_grad()
    def likeness(self, items: Ints, others: Ragged) -> Floats:
        """Give how alike each item is to each of its row of ``others``. It is 0 under a model that cannot tell."""
        found = np.zeros(len(others.values))
        distinct, places = np.unique(items[others.rows], return_inverse=True)
        for some, scores in self._similar.scores(distinct) if self._similar.tells else ():
            own = np.isin(places, some) & (others.values < scores.size)
            rows, columns = scores.tensor(np.searchsorted(some, places[own])), scores.tensor(others.values[own])
            found[own] = scores.pairs(columns[:, None], rows)[:, 0].clamp(min=0).cpu().numpy()
        return found

    @torch.no_grad()
    def model_scores(self, query: Query, lazy: bool = False) -> Scores:
        """Score the catalogue for a block of users, each item by itself."""
        return self._finished(self.ranker.encode(query.rows, self.known(query.histories), lazy), query, None)

    def _finished(self, users: Scores, query: Query, excluded: Excluded | None) -> Scores:
        """Apply the knob and add the new items: to each item by itself, or for lists without the excluded ones."""
        ranker = self.ranker
        scores = ranker.scores(users, self.knob) if excluded is None else ranker.for_lists(users, self.knob, excluded)
        if self._given is None:
            return self._catalogue.with_new_items(scores, query.histories)
        rows, items = self._given.scored_pairs(scores.tensor(query.rows))
        return Sparse(scores.users, scores.size, rows, items, scores.pairs(items[:, None], rows)[:, 0], -torch.inf)

    @property
    def has_prices(self) -> bool:
        """Whether lists are picked by more than the scores."""
        return self._prices is not None or self._launching is not None

    @property
    def tells_likeness(self) -> bool:
        """Whether the model or the catalogue says which items are alike."""
        return self._similar.tells

    @property
    def knows_repeats(self) -> bool:
        """Whether the model has learned when people take an item again."""
        return isinstance(head := self._stored.model.head, TwoStage) and "repeats" in head.rankers

    def modelled(self, query: Query) -> Bools:
        """Mark the users whom the model can score."""
        return self._personal & (query.rows >= 0 if self._given else self.known(query.histories).lengths > 0)

    def known(self, histories: Ragged) -> Ragged:
        """Leave out of histories the items that the model cannot read."""
        size = self.ranker.size
        return histories if size == len(self._catalogue) else histories.keep(histories.values < size)

    def _blocks(self, query: Query, rows: Ints, lazy: bool) -> Iterator[tuple[Ints, bool]]:
        """Cut users into blocks whose scores fit in memory, and say of each whether the model can score its users."""
        modelled, size = self.modelled(query)[rows], len(self._catalogue)
        width, room, new = size, self.ranker.room, size - self.ranker.size
        if isinstance(self.ranker, PricedRanker):  # which scores only its candidates, and any new items
            width = max(new, 1)
        elif lazy:
            width, room = (new, 1) if new else (1, self.ranker.source.searched_at_once)
        yield from ((block, False) for block in user_blocks(rows[~modelled], query.histories, size))
        yield from ((block, True) for block in user_blocks(rows[modelled], query.histories, width, room))

    def _prices_now(self) -> Tensor | None:
        own = self.ranker.prices(self.knob) if self.knob else None
        if own is None and self._value_prices is None:
            return None
        total = self.ranker.costs.new_zeros(len(self._catalogue))
        if own is not None:
            total[: len(own)] = own
        return total if self._value_prices is None else total + total.new_tensor(self._value_prices)

    def _marks(self, closed: Bools) -> Tensor | None:
        return torch.as_tensor(closed, device=self.ranker.device) if closed.any() else None

    @cached_property
    def _knob(self) -> Knob:
        return Knob.of(self._stored)

    @cached_property
    def _similar(self) -> SimilarItems:
        model = self._stored.model
        return SimilarItems(model.head, model.settings.name, model.counts, self._catalogue)
