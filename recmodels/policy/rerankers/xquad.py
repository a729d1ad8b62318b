"""xQuAD for the long tail (Abdollahpouri, Burke and Mobasher 2019, Eq. 4)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.groups import popularity_groups
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.debiasing.heads.base import Encoded, Head
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.model import ModelSettings


@dataclass(frozen=True)
class _Users(Encoded):
    tail_shares: Floats
    """P(tail | user): the tail's share of each history."""


class XQuAD(Ranker):
    """Its knob is λ. It puts each user's pool in a new order; what lies below the pool keeps its place."""

    def __init__(self, head: Head, head_knob: float, settings: ModelSettings, popularity: Popularity) -> None:
        super().__init__(head)
        self._settings, self._head_knob = settings.xquad, head_knob
        self._in_tail = popularity_groups(popularity.count, self._settings.head_share, 0) > 0

    def encode(self, users: Ints, histories: Ragged) -> Encoded:
        encoded = super().encode(users, histories)
        return _Users(encoded.vectors, encoded.gates, self._tail_shares(histories), direct=encoded.direct)

    def head_knob(self, knob: float) -> float:
        return self._head_knob

    def reranked(self, histories: Ragged, candidates: Ragged, scores: Floats, knob: float) -> tuple[Ints, Floats]:
        """Give each candidate's place and score as in a top list. Those of a user with no history keep theirs."""
        order = np.lexsort((-scores, candidates.rows))
        order = order[histories.lengths[candidates.rows] > 0]
        kept = candidates.keep(histories.lengths[candidates.rows] > 0)
        best_first = Ragged(candidates.values[order], kept.offsets)
        places, values = np.zeros(len(scores), dtype=np.int64), scores.copy()
        places[order], values[order] = self._in_order(self._tail_shares(histories), best_first, scores[order], knob)
        return places, values

    def scores(self, users: Encoded, items: Ints, knob: float) -> Tensor:
        """The model's own: xQuAD orders lists, and has no score for an item alone."""
        return super().scores(users, items, self._head_knob)

    def pair_scores(self, users: Encoded, rows: Ints, items: Ints, knob: float) -> Tensor:
        """The model's own, as in ``scores``."""
        return super().pair_scores(users, rows, items, self._head_knob)

    def tops(self, users: Encoded, hidden: Ragged, k: int, knobs: Sequence[float]) -> list[Lists]:
        """A score is Eq. 4's value when the item was picked, capped by those before it. Past the pool it is -1."""
        (best,) = super().tops(users, hidden, max(k, self._settings.pool), [self._head_knob])
        kept, lists = best.items.places < k, []
        for knob in knobs:
            places, values = self._reordered(users, best.items, best.scores.astype(float), knob)
            order = np.lexsort((places, best.items.rows))
            items = Ragged(best.items.values[order], best.items.offsets).keep(kept)
            lists.append(Lists(items, values[order][kept].astype(np.float32)))
        return lists

    def sampled_ranks(
        self, users: Encoded, targets: Ragged, negatives: Ints, live: Ints, knobs: Sequence[float]
    ) -> Ints:
        ranks = super().sampled_ranks(users, targets, negatives, live, [self._head_knob])[0]
        scores = self._pairs(users, self._tensor(negatives), [self._head_knob])[0].cpu().numpy().ravel()
        rivals = Ragged(negatives.ravel(), np.arange(len(targets) + 1) * negatives.shape[1])
        real = live[rivals.rows] > 0
        return self._among(users, targets, ranks, rivals.keep(real), scores[real], knobs)

    def full_ranks(
        self, users: Encoded, targets: Ragged, hidden: Ragged, knobs: Sequence[float], limit: int | None = None
    ) -> Ints:
        pool = self._settings.pool
        ranks = super().full_ranks(users, targets, hidden, [self._head_knob], limit and max(limit, pool))[0]
        ungated = Encoded(users.vectors, users.gates.new_ones(len(targets)), direct=users.direct)
        (rivals,) = super().tops(ungated, hidden.joined(targets), pool, [self._head_knob])
        return self._among(users, targets, ranks, rivals.items, rivals.scores.astype(float), knobs)

    def _among(
        self, users: Encoded, targets: Ragged, ranks: Ints, rivals: Ragged, scores: Floats, knobs: Sequence[float]
    ) -> Ints:
        """The targets' new ranks. Each enters its user's list at its old rank, so ties still go against it."""
        pooled = ranks <= self._settings.pool
        own = self._target_scores(users, targets, [self._head_knob])[0].cpu().numpy()[pooled]
        entering = targets.keep(pooled)
        offsets = entering.offsets + rivals.offsets
        at = offsets[entering.rows] + ranks[pooled] - 1
        others, by_score = np.setdiff1d(np.arange(offsets[-1]), at), np.lexsort((-scores, rivals.rows))
        items, all_scores = np.empty(offsets[-1], dtype=np.int64), np.empty(offsets[-1])
        items[at], items[others] = entering.values, rivals.values[by_score]
        all_scores[at], all_scores[others] = own, scores[by_score]
        new = np.tile(ranks, (len(knobs), 1))
        for at_knob, knob in zip(new, knobs, strict=True):
            at_knob[pooled] = self._reordered(users, Ragged(items, offsets), all_scores, knob)[0][at] + 1
        return new

    def _reordered(self, users: Encoded, lists: Ragged, scores: Floats, weight: float) -> tuple[Ints, Floats]:
        assert isinstance(users, _Users)
        return self._in_order(users.tail_shares, lists, scores, weight)

    def _tail_shares(self, histories: Ragged) -> Floats:
        return histories.count(self._in_tail[histories.values]) / np.maximum(histories.lengths, 1)

    def _in_order(self, tail_shares: Floats, lists: Ragged, scores: Floats, weight: float) -> tuple[Ints, Floats]:
        places, values = lists.places, np.full(len(scores), -1.0)
        pooled = places < self._settings.pool
        pools = lists.keep(pooled)
        tail = Ragged(self._in_tail[pools.values].astype(np.int64), pools.offsets)
        places[pooled], values[pooled] = greedy(tail, scores[pooled], tail_shares, weight, self._settings.smooth)
        return places, values


def greedy(tail: Ragged, scores: Floats, tail_shares: Floats, weight: float, smooth: bool) -> tuple[Ints, Floats]:
    """Give each candidate's new place and value. Rows are best first, and ``tail`` is 1 for a tail item, else 0.

    In the smooth form a group gains by the places, up to one, that its share of the user's history still owes it.
    Within a group the order never changes, so each pick is between the two groups' best that are left.
    """
    best, worst = scores[tail.offsets[tail.rows]], scores[tail.offsets[tail.rows + 1] - 1]
    relevance = (scores - worst) / np.maximum(best - worst, 1e-30)
    queues = np.lexsort((tail.values, tail.rows))  # each row's head items, then its tail items
    sizes = np.bincount(2 * tail.rows + tail.values, minlength=2 * len(tail)).reshape(-1, 2)
    starts: Ints = tail.offsets[:-1, None] + sizes[:, :1] * np.arange(2)
    wanted, taken = np.column_stack((1 - tail_shares, tail_shares)), np.zeros_like(sizes)
    places, values, cap = np.empty(len(scores), dtype=np.int64), np.empty(len(scores)), np.ones(len(tail))
    for place in range(int(tail.lengths.max(initial=0))):
        rows = np.flatnonzero(tail.lengths > place)
        fronts = queues.take((starts + taken)[rows], mode="clip")
        # Eq. 4's product, (1 − share)^place, would pull every user towards half and half.
        owed = np.clip(wanted[rows] * (place + 1) - taken[rows], 0, 1) if smooth else wanted[rows] * (taken[rows] == 0)
        gains = (1 - weight) * relevance[fronts] + weight * owed
        gains[(taken == sizes)[rows]] = -np.inf
        to_tail: Bools = (gains[:, 1] > gains[:, 0]) | (gains[:, 1] == gains[:, 0]) & (fronts[:, 1] < fronts[:, 0])
        picked = np.where(to_tail, fronts[:, 1], fronts[:, 0])
        cap[rows] = np.minimum(cap[rows], gains.max(1))
        places[picked], values[picked] = place, cap[rows]
        taken[rows, to_tail.astype(int)] += 1
    return places, values
