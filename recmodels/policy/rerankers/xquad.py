"""xQuAD for the long tail (Abdollahpouri, Burke and Mobasher 2019, Eq. 4).

Scores are scaled to 0–1 within the pool. A group gains by the places that it is still owed, as the paper's product
would pull every user towards half and half.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.groups import popularity_groups
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.debiasing.heads.base import Head
from tailwise.recmodels.ranking.linear import Linear
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.sources.base import ALL, Excluded, Finder, Items, Rows, Scores, Source
from tailwise.recmodels.sources.neural import as_source
from tailwise.recmodels.sources.scores import Matrix, Scaled


class XQuAD(Ranker):
    """Reorders each user's best items, so that the tail has about the share that it has in their history.

    Its knob is λ. What lies below that pool keeps its place. In a list, an item's score is −ln(rank).
    """

    pointwise = False

    def __init__(self, head: Head | Source, head_knob: float, settings: ModelSettings, popularity: Popularity) -> None:
        super().__init__(Linear(as_source(head), head_knob))
        self._settings = settings.xquad
        self._in_tail = popularity_groups(popularity.count, self._settings.head_share, 0) > 0

    def encode(self, users: Ints, histories: Ragged, lazy: bool = False) -> Scores:
        return _WithTailShares(super().encode(users, histories, lazy), self._tail_shares(histories))

    def for_lists(self, users: Scores, knob: float, excluded: Excluded) -> Scores:
        return _ByRank(users, excluded, self._settings.pool, lambda best, k: self._reordered(users, best, k, knob))

    def reranked(self, histories: Ragged, candidates: Ragged, scores: Floats, knob: float) -> Floats:
        order = np.lexsort((-scores, candidates.rows))
        ranked = (histories.lengths[candidates.rows] > 0) & np.isfinite(scores[order])
        best_first, order, found = Ragged(candidates.values[order], candidates.offsets), order[ranked], scores.copy()
        found[order] = -np.log1p(
            self._places(self._tail_shares(histories), best_first.keep(ranked), scores[order], knob)
        )
        return found

    @torch.no_grad()
    def tops(self, users: Scores, hidden: Ragged, k: int, knobs: Sequence[float]) -> list[Lists]:
        best = users.best(Excluded(hidden), max(k, self._settings.pool))
        return [self._reordered(users, best, k, knob) for knob in knobs]

    @torch.no_grad()
    def sampled_ranks(
        self, users: Scores, targets: Ragged, negatives: Ints, live: Ints, knobs: Sequence[float]
    ) -> Ints:
        ranks = super().sampled_ranks(users, targets, negatives, live, [0])[0]
        rivals = Ragged(negatives.ravel(), np.arange(len(targets) + 1) * negatives.shape[1])
        rivals = rivals.keep(live[rivals.rows] > 0)
        return self._among(users, targets, ranks, rivals, users.at(rivals), knobs)

    @torch.no_grad()
    def full_ranks(
        self, users: Scores, targets: Ragged, hidden: Ragged, knobs: Sequence[float], limit: int | None = None
    ) -> Ints:
        pool = self._settings.pool
        ranks = super().full_ranks(users, targets, hidden, [0], limit and max(limit, pool))[0]
        rivals = users.best(Excluded(hidden.joined(targets)), pool)
        return self._among(users, targets, ranks, rivals.items, rivals.scores.astype(float), knobs)

    def _among(
        self, users: Scores, targets: Ragged, ranks: Ints, rivals: Ragged, scores: Floats, knobs: Sequence[float]
    ) -> Ints:
        """Give the targets' new ranks. Each enters its user's list at its old rank, so ties still go against it."""
        assert isinstance(users, _WithTailShares)
        pooled = ranks <= self._settings.pool
        entering = targets.keep(pooled)
        offsets = entering.offsets + rivals.offsets
        at = offsets[entering.rows] + ranks[pooled] - 1
        others, by_score = np.setdiff1d(np.arange(offsets[-1]), at), np.lexsort((-scores, rivals.rows))
        items, all_scores = np.empty(offsets[-1], dtype=np.int64), np.empty(offsets[-1])
        items[at], items[others] = entering.values, rivals.values[by_score]
        all_scores[at], all_scores[others] = users.at(entering), scores[by_score]
        new = np.tile(ranks, (len(knobs), 1))
        for at_knob, knob in zip(new, knobs, strict=True):
            at_knob[pooled] = self._places(users.tail_shares, Ragged(items, offsets), all_scores, knob)[at] + 1
        return new

    def _reordered(self, users: Scores, best: Lists, k: int, weight: float) -> Lists:
        assert isinstance(users, _WithTailShares)
        places = self._places(users.tail_shares, best.items, best.scores.astype(float), weight)
        items = Ragged(best.items.values[np.lexsort((places, best.items.rows))], best.items.offsets)
        items = items.keep(items.places < k)
        return Lists(items, -np.log1p(items.places).astype(np.float32))

    def _tail_shares(self, histories: Ragged) -> Floats:
        return histories.count(self._is_tail(histories.values)) / np.maximum(histories.lengths, 1)

    def _is_tail(self, items: Ints) -> Bools:
        """An item that is newer than the model is of the tail."""
        return np.asarray(self._in_tail.take(items, mode="clip") | (items >= self.size))

    def _places(self, tail_shares: Floats, lists: Ragged, scores: Floats, weight: float) -> Ints:
        places = lists.places
        pooled = places < self._settings.pool
        pools = lists.keep(pooled)
        tail = Ragged(self._is_tail(pools.values).astype(np.int64), pools.offsets)
        places[pooled] = greedy(tail, scores[pooled], tail_shares, weight, self._settings.smooth)
        return places


class _WithTailShares(Scaled):
    """The model's own scores, with P(tail | user): the tail's share of each history."""

    def __init__(self, scores: Scores, tail_shares: Floats) -> None:
        super().__init__(scores)
        self.tail_shares = tail_shares


class _ByRank(Scores):
    """Scores that follow the new order. The best few cost only a pool, and any others a sort of the catalogue."""

    def __init__(self, own: Scores, excluded: Excluded, pool: int, reorder: Callable[[Lists, int], Lists]) -> None:
        super().__init__(own.users, own.size, own.device)
        self._own, self._excluded, self._pool, self._reorder = own, excluded, pool, reorder

    def best(self, excluded: Excluded, k: int, finder: Finder | None = None) -> Lists:
        return self._reorder(self._own.best(excluded, max(k, self._pool), finder), k)

    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        return self._whole.of(items, rows)

    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        return self._whole.pairs(items, rows)

    @cached_property
    def _whole(self) -> Matrix:
        order = self.best(self._excluded, self.size)
        scores = torch.full((self.users, self.size), -np.log1p(self.size), device=self.device)
        scores[order.items.rows, order.items.values] = scores.new_tensor(order.scores)
        return Matrix(scores)


def greedy(tail: Ragged, scores: Floats, tail_shares: Floats, weight: float, smooth: bool) -> Ints:
    """Give each candidate's new place. Rows are best first, and ``tail`` is 1 for a tail item, else 0.

    In the smooth form a group gains by the places, up to one, that its share of the user's history still owes it.
    Within a group the order never changes, so each pick is between the two groups' best that are left.
    """
    best, worst = scores[tail.offsets[tail.rows]], scores[tail.offsets[tail.rows + 1] - 1]
    relevance = (scores - worst) / np.maximum(best - worst, 1e-30)
    queues = np.lexsort((tail.values, tail.rows))  # each row's head items, then its tail items
    sizes = np.bincount(2 * tail.rows + tail.values, minlength=2 * len(tail)).reshape(-1, 2)
    starts: Ints = tail.offsets[:-1, None] + sizes[:, :1] * np.arange(2)
    wanted, taken = np.column_stack((1 - tail_shares, tail_shares)), np.zeros_like(sizes)
    places = np.empty(len(scores), dtype=np.int64)
    for place in range(int(tail.lengths.max(initial=0))):
        rows = np.flatnonzero(tail.lengths > place)
        fronts = queues.take((starts + taken)[rows], mode="clip")
        # Eq. 4's product, (1 − share)^place, would pull every user towards half and half.
        owed = np.clip(wanted[rows] * (place + 1) - taken[rows], 0, 1) if smooth else wanted[rows] * (taken[rows] == 0)
        gains = (1 - weight) * relevance[fronts] + weight * owed
        gains[(taken == sizes)[rows]] = -np.inf
        to_tail: Bools = (gains[:, 1] > gains[:, 0]) | (gains[:, 1] == gains[:, 0]) & (fronts[:, 1] < fronts[:, 0])
        places[np.where(to_tail, fronts[:, 1], fronts[:, 0])] = place
        taken[rows, to_tail.astype(int)] += 1
    return places
