"""Lists, scores and neighbours under a policy. Tables, Python and HTTP all get theirs here."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, spans
from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.policy.allocation import Part, floor_candidates, stakes_of
from tailwise.recmodels.policy.diversity import diversified
from tailwise.recmodels.policy.policy import Policy
from tailwise.recmodels.policy.pools import Pools
from tailwise.recmodels.policy.rules import Rules
from tailwise.recmodels.policy.scorer import Askers, Scorer
from tailwise.recmodels.policy.serving import Fallback, Serving
from tailwise.recmodels.ranking.ranker import Finder, Ranker, user_blocks

_POOL = 5
"""Candidates for each place, where a list is chosen from a pool."""
_WIDER = 8
_PAST_PRICES = 1e4
"""The stake of a visitor with no history. All visitors are alike, so prices would give each the same few rare items."""


@dataclass(frozen=True)
class Ask:
    """What is asked of every list."""

    k: int
    exclude_seen: bool = True
    barred: Bools | None = None
    """Marks the items that no list may hold."""
    fallback: Fallback = "most_popular"


class Lister:
    """Items are numbered as in ``item_ids``."""

    def __init__(self, stored: Stored, ranker: Ranker, policy: Policy) -> None:
        self.policy, self.scorer = policy, Scorer(stored, ranker, policy)
        self.item_ids, self.rules = self.scorer.item_ids, Rules(policy.rules, self.scorer.attributes)
        if policy.rules.diversity and self.scorer.content is None:
            raise ValueError("rules.diversity needs the features of items; add a catalogue with --items")
        self._serving = Serving(self.scorer.stored, self.scorer.ranker)
        self._closed = self.rules.unavailable | self.marked(policy.block or ())
        if policy.allow is not None:
            self._closed |= ~self.marked(policy.allow)
        self._prices: Floats | None = None
        if len(policy.prices):
            at = indices_in(self.item_ids, policy.prices["item_id"])
            self._prices = np.where(at >= 0, policy.prices["price"].to_numpy()[at], 0.0)

    def at(self, knob: float) -> "Lister":
        """Give the same with another value of the model's knob."""
        other = copy.copy(self)
        other.scorer = self.scorer.at(knob)
        other._serving = Serving(other.scorer.stored, other.scorer.ranker)
        return other

    @property
    def plain(self) -> bool:
        """Whether lists are the ranker's own top lists, so that no score of any other item is needed."""
        return self.scorer.plain and not self.policy.rules.by_list and self._prices is None

    def within(self, finder: Finder) -> "Lister":
        """Give the same with its plain lists taken from a finder's candidates."""
        other = copy.copy(self)
        other._serving = Serving(self.scorer.stored, self.scorer.ranker.within(finder))
        return other

    def barred(self, barred: Bools | None) -> Bools | None:
        """Add the items that are not available, or that the policy's own lists of ids rule out."""
        barred = self._closed if barred is None else barred | self._closed
        return barred if barred.any() else None

    def marked(self, item_ids: Sequence[str]) -> Bools:
        return indices_in(self.item_ids, pa.array(item_ids, pa.string())) >= 0

    def lists(self, askers: Askers, ask: Ask) -> Lists:
        if self.plain:
            asked = ask.k, ask.exclude_seen, self.barred(ask.barred), ask.fallback
            return self._serving.lists(askers.rows, askers.histories, *asked)
        prices, stakes = self._prices, np.where(askers.histories.lengths, stakes_of(askers.histories), _PAST_PRICES)
        parts = [(rows, self._pools(own, ask.k, prices, stakes[rows])) for rows, own in self._blocks(askers, ask)]
        pools = self._diversified(Pools.union(len(askers), parts), ask.k)
        return pools.lists(
            pools.choose(ask.k, None if prices is None else pools.priced(prices, stakes), self.rules.quotas)
        )

    def drawn(self, askers: Askers, ask: Ask, prices: Floats, floors: Floats, before: Part | None) -> Part:
        """Draw candidates for an allocation, and add them to those of the part ``before``."""
        parts = [] if before is None else [(np.arange(len(askers)), before.drawn)]
        stakes = stakes_of(askers.histories)

        def blocks() -> Iterator[tuple[Ints, Tensor]]:
            for rows, scores in self._blocks(askers, ask):
                parts.append((rows, self._pools(scores, ask.k, prices, stakes[rows], wide=True)))
                yield rows, scores

        parts.append(floor_candidates(blocks(), stakes, prices, floors, ask.k))
        drawn = Pools.union(len(askers), parts)
        return Part(drawn, self._diversified(drawn, ask.k), stakes, np.zeros(len(drawn.scores), dtype=bool))

    def scores(self, askers: Askers, candidates: Ragged, fallback: Fallback) -> Floats:
        """Score ``candidates.values``, before prices and rules. NaN is for a pair that nothing gives a score."""
        if self.scorer.plain:
            return self._serving.scores(askers.rows, askers.histories, candidates, fallback)
        found = np.empty(len(candidates.values))
        for rows in user_blocks(np.arange(len(askers)), askers.histories, len(self.item_ids)):
            own, some = candidates.take(rows), askers.take(rows)
            scores = self.scorer.scores(some, some.histories.tail(0), fallback)[own.rows, own.values]
            found[spans(candidates.offsets[rows], own.lengths)] = scores.cpu().numpy()
        return np.where(np.isfinite(found), found, np.nan)

    def similar(self, items: Ints, k: int, barred: Bools | None = None) -> Lists:
        """List similar items: by the model for an item that it has learned, and otherwise by their features."""
        barred, content, head = self.barred(barred), self.scorer.content, self.scorer.stored.model.head
        learned = self.scorer.counts[items] > 0
        if content is not None and not head.item_vectors() and head.similarities(torch.arange(0)) is None:
            learned[:] = False
        own, parts, size = np.flatnonzero(learned), [], len(self.scorer.stored.item_ids)
        if len(own):
            found = self._serving.similar(items[own], k, None if barred is None else barred[:size])
            if learned.all():
                return found
            parts.append((own, Pools(found.items, found.scores.astype(float))))
        if content is not None and len(new := np.flatnonzero(~learned)):
            alike = torch.tensor(content.alike(items[new]))
            alike[np.arange(len(new)), items[new]] = 0
            hidden = alike <= 0 if barred is None else (alike <= 0) | torch.tensor(barred)
            parts.append((new, Pools.best(alike.masked_fill_(hidden, -torch.inf), k)))
        pools = Pools.union(len(items), parts)
        return pools.lists(pools.choose(k))

    def _blocks(self, askers: Askers, ask: Ask) -> Iterator[tuple[Ints, Tensor]]:
        """Give blocks of users with their scores, which are -inf for what a user may not get."""
        barred = self.barred(ask.barred)
        for audience, unseen in self.rules.audiences(askers.attributes):
            closed = np.flatnonzero(unseen if barred is None else unseen | barred)
            for rows in user_blocks(audience, askers.histories, len(self.item_ids), self.scorer.ranker.room):
                own = askers if len(askers) == 1 else askers.take(rows)
                scores = self.scorer.scores(own, self.rules.hidden(own.histories, ask.exclude_seen), ask.fallback)
                yield rows, scores.index_fill_(1, torch.tensor(closed, device=scores.device), -torch.inf)

    def _pools(self, scores: Tensor, k: int, prices: Floats | None, stakes: Floats, wide: bool = False) -> Pools:
        """Take enough candidates for full lists, if there are any such."""
        quotas = self.rules.quotas
        values = scores if prices is None else scores * scores.new_tensor(stakes[:, None]) - scores.new_tensor(prices)
        size = k * _POOL if wide or quotas or self.policy.rules.diversity else k
        rows = np.arange(len(scores))
        parts: list[tuple[Ints, Pools]] = []
        while len(rows):
            some = rows if parts else slice(None)
            parts.append((rows, pools := Pools.best(scores[some], size, values[some])))
            priced = None if prices is None else pools.priced(prices, stakes[rows])
            short = pools.items.count(pools.choose(k, priced, quotas)) < k
            rows, size = rows[short & (pools.items.lengths == size)], size * _WIDER
        return parts[0][1] if len(parts) == 1 else Pools.union(len(scores), parts)

    def _diversified(self, pools: Pools, k: int) -> Pools:
        content, weight = self.scorer.content, self.policy.rules.diversity
        return diversified(pools, content, weight, k) if weight and content is not None else pools
