"""What sells now, at several time scales, with the other plain counts of items and users."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.retrieval.base import CandidateSource, Evidence, Visit
from tailwise.recmodels.retrieval.past import Block, Past
from tailwise.recmodels.sources.base import Excluded
from tailwise.recmodels.sources.scores import Shared

_HALF_LIVES = (np.inf, 4.0, 1.0, 1 / 4, 1 / 16, 1 / 64)
"""In live spans. Where a span is 12 hours, the shortest is 11 minutes."""
SCALES = len(_HALF_LIVES)
"""The first so many features are the trends."""
_NOMINATED = 50
_LEAST_REACH = 0.03
"""Of all events. Below it, no one list of bestsellers suits the whole catalogue."""
_REORDERED = 1000
"""Newer events bring so many items of each time scale to the front. The others keep their order."""
_LOUDEST = 0.2
"""At no time scale does one user weigh more than this share of all the others together."""
_OF_ITEMS = SCALES + 4
_TASTES = [0, 3, SCALES]
"""The columns that are set against their mean over the user's own items: popularity, a trend and the item's age."""


class Trend(CandidateSource):
    """Counts each item's users, of whom earlier ones count less. A user who takes much at once counts less for each."""

    prior = (0.0, 0.1, 0.2, 0.2, 0.1, 0.0, 0.0, 0.0, 0.0, -0.2, *[0.0] * 2 * len(_TASTES))
    table: Tensor
    selling: Tensor
    """The logarithm of how well each item sells now, at the time scale that has done best alone."""

    def __init__(self, popularity: Popularity) -> None:
        super().__init__(popularity)
        size = self.size
        self.register_buffer("table", torch.zeros(size, _OF_ITEMS))
        self.register_buffer("selling", torch.zeros(size))
        self._order: Ints | None = None
        nn.Module.register_load_state_dict_post_hook(self, _forget_order)

    def fit(self, past: Past) -> None:
        size, worth = past.size, past.sample.worth
        sums, first, last = np.zeros((1 + SCALES, size)), np.zeros(size), np.full(size, np.inf)
        for block in past.blocks():
            sums += _users_by_scale(block, 1 if worth is None else worth.mean())
            np.maximum.at(first, block.events.values, block.ages)
            np.minimum.at(last, block.events.values, block.ages)
        (users, *by_scale), first = past.total(sums), np.max(past.everyones(first), axis=0)
        last, columns, wider = np.min(past.everyones(last), axis=0).clip(max=first.max()), [], np.ones(size) / size
        for counts in by_scale:
            prior = 0.1 * min(counts.sum(), np.count_nonzero(users)) + 1  # what a short scale lacks, a longer tells
            wider = (counts + prior * wider) / (counts.sum() + prior)
            columns.append(np.log(wider * np.count_nonzero(users) + 0.01))
        others = (
            first + 0.02 + 1 / np.maximum(users, 1),  # or one sale an hour ago would look like a launch
            last + 0.02,
            (past.counts + 1) / (users + 1),
            past.dislikes / (past.counts + past.dislikes + 5) + 0.02,
        )
        self.table.copy_(torch.tensor(np.column_stack((*columns, *map(np.log, others)))))
        self.sell_by(None)
        self._order = None

    def take_over(self, earlier: Self, items: Ints, past: Past) -> None:
        """Count anew, and keep only the time scale that stands for what sells now."""
        self.fit(past)
        self.sell_by(int((earlier.table[:, :SCALES] == earlier.selling[:, None]).sum(0).argmax()))

    def sell_by(self, scale: int | None) -> None:
        """Say which time scale stands for what sells now. By default it is one live span."""
        self.selling.copy_(self.table[:, _HALF_LIVES.index(1) if scale is None else scale])

    def sold(self, items: Ints, weights: Floats, span_events: int) -> None:
        """Move the table's trends on by some newer events. Another thread may go on scoring meanwhile."""
        table, half_lives = self.table.clone(), [span_events * each for each in _HALF_LIVES[1:]]
        trends = table[:, 1:SCALES].double().cpu().numpy()
        table[:, 1:SCALES] = torch.tensor(moved_on(trends, half_lives, items, weights))
        top = table[:, :SCALES].topk(min(_REORDERED, len(table)), dim=0).indices.flatten().cpu().numpy()
        top, earlier = top[np.sort(np.unique(top, return_index=True)[1])], self._ordered()
        self._order, self.table = np.append(top, earlier[~np.isin(earlier, top, kind="table")]), table

    def evidence(self, visit: Visit) -> "Counts":
        recent, weights = visit.recent, visit.weights
        tastes = [recent.total(weights * self.table[recent.items, column]) for column in _TASTES]
        return Counts(self, torch.stack(tastes, 1) / recent.total(weights)[:, None])

    def best(self, users: int, excluded: Excluded, n: int) -> Ragged:
        """Name the items that are highest at any of the time scales, and that each user may get."""
        return Shared(users, self.selling, self._ordered()).best(excluded, n).items

    def _ordered(self) -> Ints:
        if self._order is None:
            places = self.table[:, :SCALES].argsort(dim=0, descending=True, stable=True).argsort(0)
            self._order = places.amin(1).argsort(stable=True).cpu().numpy()
        return self._order


def reaches(counts: Floats) -> bool:
    """Tell whether the few items that the trend names to everyone matter in a catalogue with these counts."""
    return bool(np.sort(counts)[-_NOMINATED:].sum() >= _LEAST_REACH * counts.sum())


def _users_by_scale(block: Block, usual_worth: float) -> list[Floats]:
    """Count each item's users, and then their weights at each time scale."""
    events, at = block.events, block.newest
    rows, items, ages = events.rows[at], events.values[at], block.ages[at]
    worth = 1 if events.worth is None else events.worth[at] / usual_worth
    found = [np.bincount(items, minlength=block.size).astype(float)]
    for half_life in _HALF_LIVES:
        weights = np.exp2(-ages / half_life)
        weights /= np.sqrt(np.maximum(np.bincount(rows, weights), 1))[rows]
        found.append(np.bincount(items, weights * quietened(rows, weights) * worth, block.size).astype(float))
    return found


def moved_on(trends: Floats, half_lives: Sequence[float], items: Ints, weights: Floats) -> Floats:
    """Give (items, scales) logarithms of rates after some further events. Half-lives are in events, the longest first.

    As in a fit, a tenth of what a scale gains is dealt out by the next longer one.
    """
    rates, later = np.exp(trends.T, order="C"), weights.sum() - np.cumsum(weights)
    floors = rates.min(1, keepdims=True)
    rates -= floors
    wider = rates[0] / max(rates[0].sum(), 1e-30)
    for own, half_life in zip(rates, half_lives, strict=True):
        total, kept = max(own.sum(), 1.0), 0.5 ** (weights.sum() / half_life)
        counts = np.bincount(items, weights * 0.5 ** (later / half_life), len(own))
        own[:] = kept * own + (1 - kept) * total * (0.9 * counts / counts.sum() + 0.1 * wider)
        wider = own / total
    return np.asarray(np.log(rates + floors).T)


def quietened(users: Ints, weights: Floats) -> Floats:
    """Give each event's weight the factor under which its user is not too loud. One who is all alone gets 1."""
    own = np.bincount(users, weights)
    others = own.sum() - own
    others[own.argmax()] = np.delete(own, own.argmax()).sum()  # which could be lost to rounding
    most = _LOUDEST * others if users.min() < users.max() else own
    return np.asarray(np.where(own > most, most / np.maximum(own, 1e-300), 1)[users])


def _forget_order(source: Trend, *_: Any) -> None:
    source._order = None


class Counts(Evidence):
    """The items' trends and counts, beside those of each user's own items."""

    def __init__(self, source: Trend, tastes: Tensor, most: Tensor | None = None) -> None:
        self._source, self._tastes, self._most = source, tastes, most

    def levelled(self) -> "Counts":
        """Give the same as if no item that is scored had sold better than the median one."""
        return Counts(self._source, self._tastes, self._source.table[:, :SCALES].median(0).values)

    def nominees(self, excluded: Excluded, n: int) -> Ragged:
        return self._source.best(len(self._tastes), excluded, max(n, _NOMINATED))

    def features(self, rows: Tensor, items: Tensor) -> Tensor:
        own, tastes = self._source.table.index_select(0, items), self._tastes.index_select(0, rows)
        if self._most is not None:
            own[:, :SCALES] = own[:, :SCALES].minimum(self._most)
        return torch.cat((own, tastes, (own[:, _TASTES] - tastes).abs()), 1)
