"""Exploration: a few slots of the lists go to items drawn at random, with known probabilities."""

from collections.abc import Iterator

import numpy as np

from tailwise.recmodels.data.query import USER_BLOCK, Exploring, Query
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, offsets_of, paired, spans
from tailwise.recmodels.policy.candidates import Candidates, Pins
from tailwise.recmodels.policy.exposure import Exposure
from tailwise.recmodels.policy.filter import Quotas
from tailwise.recmodels.policy.step import PolicyStep
from tailwise.recmodels.sources.catalogue import Catalogue

_OF_A_CAP = 0.5
"""Chance is expected to fill at most about this share of a group's cap."""


def draw_weights(catalogue: Catalogue, share: float, rare: float, exposure: Exposure) -> Floats:
    """Weigh an item with n events by 1 / (n + 1) ** rare, or by less if chance alone could fill its group's cap."""
    weights: Floats = (catalogue.counts + 1) ** -rare
    for name, cap in exposure.caps.items():
        groups, _ = exposure.groups(catalogue, name)
        own, most = np.bincount(groups.values, weights[groups.rows]) / weights.sum(), _OF_A_CAP * cap / share
        over = (own > most) & (own < 1)
        factors = np.divide(most * (1 - own), own * (1 - most), out=np.ones(len(own)), where=over)
        np.multiply.at(weights, groups.rows, factors[groups.values])
    return weights


class Exploration(PolicyStep):
    """Gives each slot to chance with a fixed probability, and draws its item from all that keep the rules.

    The draws come before the model's items are chosen, and those make way. So no rule, floor or cap ever takes a drawn
    item back, which would make its probability untrue. The model's best items can be drawn too: otherwise no reaction
    would ever judge them.
    """

    def apply(self, candidates: Candidates, query: Query) -> Candidates:
        if (asked := query.exploring) is None:
            return candidates
        quotas = self.filter.quotas(query)
        lengths = candidates.items.count(candidates.choose(query.k, quotas=quotas))
        slots, rng = (
            Ragged(spans(np.zeros_like(lengths), lengths), offsets_of(lengths)),
            np.random.default_rng(asked.seed),
        )
        slots = slots.keep(rng.random(len(slots.values)) < asked.share)
        points = np.empty(len(slots.values))
        points[np.argsort(slots.places, kind="stable")] = rng.random(len(points))
        items, chances, seen = np.full(len(points), -1), np.zeros(len(points)), self.filter.seen(query)
        for rows, weights in self._blocks(query, asked, slots):
            for nth in range(slots.lengths[rows].max()):
                own = rows[slots.lengths[rows] > nth]
                earlier = Ragged(items, slots.offsets).take(own)
                earlier, now = earlier.keep(earlier.values >= 0), slots.offsets[own] + nth
                excluded = seen.take(own).joined(earlier).joined(_without_room(earlier, quotas)).distinct()
                items[now], chances[now] = _draw(excluded, weights, points[now])
        drawn = items >= 0
        pins = Pins(slots.keep(drawn), asked.share * chances[drawn], 1.0 - asked.share, lengths)
        return candidates.pinned(Ragged(items, slots.offsets).keep(drawn), pins)

    def _blocks(self, query: Query, asked: Exploring, slots: Ragged) -> Iterator[tuple[Ints, Floats]]:
        """Give blocks of the users who have a slot to fill, with the weights of the items that they may see."""
        for audience, closed in self.filter.audiences(query):
            rows, weights = audience[slots.lengths[audience] > 0], asked.weights * ~closed
            for start in range(0, len(rows) if weights.any() else 0, USER_BLOCK):
                yield rows[start : start + USER_BLOCK], weights


def _without_room(earlier: Ragged, quotas: Quotas | None) -> Ragged:
    """Give each user the items of the groups that their earlier draws have filled."""
    if quotas is None:
        return earlier.tail(0)
    held = quotas.groups.take(earlier.values)
    keys, counts = np.unique(paired(earlier.rows[held.rows], held.values), return_counts=True)
    full = keys[counts >= quotas.most[keys & 0xFFFFFFFF]]
    members = quotas.members.take(full & 0xFFFFFFFF)
    return Ragged(members.values, offsets_of(np.bincount((full >> 32)[members.rows], minlength=len(earlier))))


def _draw(excluded: Ragged, weights: Floats, uniform: Floats) -> tuple[Ints, Floats]:
    """Draw an item for each row from outside its sorted ``excluded`` ones, or -1, and give the chance that it had."""
    ends, gaps = np.cumsum(weights), weights[excluded.values]
    any_left = excluded.count(gaps > 0) < np.count_nonzero(weights)
    left = np.where(any_left, ends[-1] - np.bincount(excluded.rows, gaps, len(excluded)), 1)
    points = uniform * left
    # A point on the line without the excluded items moves on by the weight of those that lie before it.
    running = np.append(0, np.cumsum(gaps))
    starts = ends[excluded.values] - (running[1:] - running[excluded.offsets[excluded.rows]])
    points += np.bincount(excluded.rows, gaps * (starts <= points[excluded.rows]), len(excluded))
    items = np.minimum(np.searchsorted(ends, points, side="right"), np.flatnonzero(weights)[-1])
    return np.where(any_left, items, -1), weights[items] / left
