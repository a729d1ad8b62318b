"""A model's ranking of its whole catalogue, at any value of its knob."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute import devices
from tailwise.recmodels.compute.layers import lookup
from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.query import most_repeats
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.debiasing.heads.base import Head
from tailwise.recmodels.ranking.linear import at_knob
from tailwise.recmodels.sources.base import ALL, BestSoFar, Excluded, Rows, Scores, Source, best_of, item_blocks
from tailwise.recmodels.sources.neural import as_source
from tailwise.recmodels.sources.repeats import own_items

FIRST_ITEM_BLOCK = 512
_CACHED = 1 << 19
"""Scores that are compared at once."""
_TIE = 1e-6
"""Scores this close, relative to their size, are tied: a block and a pair of the same vectors can round apart."""


class Ranker:
    """Ranks items by a source's scores, less the knob times each item's cost.

    The knob enters linearly, so one ``encode`` of a block of users serves all of its values.
    """

    pointwise = True
    """Whether an item has a score of its own, apart from the list in which it stands."""

    def __init__(self, source: Head | Source) -> None:
        self.source = as_source(source).eval()
        self.costs, self.size, self.device = self.source.costs, self.source.size, self.source.costs.device
        self.room = devices.room(self.device)
        devices.need_no_compiler(self.device)

    @torch.no_grad()
    def encode(self, users: Ints, histories: Ragged, lazy: bool = False) -> Scores:
        """Give a block of users' scores before the knob, which is what the other methods take."""
        return self.source.scores(torch.as_tensor(users, device=self.device), histories, lazy)

    def scores(self, users: Scores, knob: float) -> Scores:
        """Give the score that each item has by itself."""
        return at_knob(users, knob, self.costs)

    def for_lists(self, users: Scores, knob: float, excluded: Excluded) -> Scores:
        """Give the scores by which lists without the excluded items are made."""
        return self.scores(users, knob)

    def reranked(self, histories: Ragged, candidates: Ragged, scores: Floats, knob: float) -> Floats:
        """Turn the candidates' own scores into those that they have in a list of just these candidates."""
        return scores

    def prices(self, knob: float) -> Tensor | None:
        """Give what is taken off each item's score only while a list is picked, if anything is."""
        return None

    def repeatable(self, users: Scores, histories: Ragged, closed: Tensor | None = None) -> Ragged:
        """Give the items of some histories that a mixed list may repeat.

        The newest item of a history is in the user's hand, unless its time shows that the model has met that event.
        """
        in_hand = histories.tail(1)
        if in_hand.times is not None:
            in_hand = in_hand.keep(in_hand.times > self.source.last_time())
        return own_items(histories.keep(histories.values < users.size), Excluded(in_hand, closed))

    def but_repeats(
        self, users: Scores, seen: Ragged, histories: Ragged, k: int, closed: Tensor | None = None
    ) -> Ragged:
        """Take out of the ``seen`` items each user's best repeats, as many as a mixed list of ``k`` may hold."""
        own, most = self.repeatable(users, histories, closed), most_repeats(k)
        return seen.without(best_of(own, users.at(own), most).items) if most and len(own.values) else seen

    @torch.no_grad()
    def all_scores(self, users: Scores, knob: float) -> Tensor:
        """Give the (users, items) scores of the whole catalogue."""
        return self.scores(users, knob).of(ALL)

    @torch.no_grad()
    def top(self, users: Scores, hidden: Ragged, k: int, knob: float) -> Lists:
        """Give each user's ``k`` best items, less the ``hidden`` ones."""
        return self.for_lists(users, knob, Excluded(hidden)).best(Excluded(hidden), k)

    @torch.no_grad()
    def tops(self, users: Scores, hidden: Ragged, k: int, knobs: Sequence[float]) -> list[Lists]:
        """Do as ``top`` at each knob, from one pass of scores."""
        if len(knobs) == 1:
            return [self.top(users, hidden, k, knobs[0])]
        if users.shortlists:
            items = users.shortlist(Excluded(hidden), k)
            scores, costs = users.at(items), self.costs.cpu().numpy()[items.values]
            return [best_of(items, scores - knob * costs, k) for knob in knobs]
        found = [BestSoFar(k) for _ in knobs]
        for block in item_blocks(self.size):
            matches = Excluded(hidden).masked(users.of(block), block)
            for best, knob in zip(found, knobs, strict=True):
                top, columns = largest(matches.sub(self.costs[block], alpha=knob), k)
                best.add(block, top if users.gates is None else top * users.gates[:, None], columns)
        return [best.lists() for best in found]

    def mixed_tops(self, users: Scores, histories: Ragged, k: int, knobs: Sequence[float], depth: int) -> list[Lists]:
        """Do as ``tops`` for lists of ``depth``, with as many repeats as a mixed list of ``k`` may hold."""
        return self.tops(users, self.but_repeats(users, histories, histories, k), depth, knobs)

    @torch.no_grad()
    def sampled_ranks(
        self, users: Scores, targets: Ragged, negatives: Ints, live: Ints, knobs: Sequence[float]
    ) -> Ints:
        """Give (knobs, targets) ranks among each user's targets and negatives. Users not ``live`` have no negatives."""
        rows, own = users.tensor(targets.rows), self._target_scores(users, targets, knobs)
        rivals = self._pairs(users, users.tensor(negatives), knobs)
        ahead = (rivals[:, rows] >= _bar(own)[..., None]).sum(-1)
        return _ranks(ahead * users.tensor(live)[rows], own, targets)

    @torch.no_grad()
    def full_ranks(
        self, users: Scores, targets: Ragged, hidden: Ragged, knobs: Sequence[float], limit: int | None = None
    ) -> Ints:
        """Give (knobs, targets) ranks in the whole catalogue less the ``hidden`` items. Ties go against the target.

        Counting stops for a target once it is past ``limit``, as most soon are: such a rank is only a lower bound.
        """
        own = self._target_scores(users, targets, knobs)
        bars, values = _bar(own), own.new_tensor(knobs)
        ahead = torch.zeros_like(own, dtype=torch.int64)
        rows, excluded, compared = users.tensor(targets.rows), Excluded(hidden.joined(targets)), _CACHED * self.room**2
        for block in item_blocks(self.size, FIRST_ITEM_BLOCK if limit else None):
            at_knobs, at_targets = (ahead < (limit or torch.inf)).nonzero(as_tuple=True)
            if not len(at_knobs):
                break
            counted, places = rows[at_targets].unique(return_inverse=True)
            matches = excluded.take(counted).masked(users.of(block, counted), block)
            for some in torch.arange(len(places), device=self.device).split(max(1, compared // matches.shape[1])):
                pairs = at_knobs[some], at_targets[some]
                rivals = lookup(matches, places[some]).addcmul_(values[pairs[0], None], self.costs[block], value=-1)
                ahead[pairs] += rivals.ge_(bars[pairs][:, None]).sum(1).long()
        return _ranks(ahead, own, targets)

    def _target_scores(self, users: Scores, targets: Ragged, knobs: Sequence[float]) -> Tensor:
        return self._pairs(users, users.tensor(targets.values)[:, None], knobs, users.tensor(targets.rows))[..., 0]

    def _pairs(self, users: Scores, items: Tensor, knobs: Sequence[float], rows: Rows = ALL) -> Tensor:
        """Give (knobs, rows, n) scores of each row's own items, before the users' gates."""
        matches = users.pairs(items, rows)
        return matches - matches.new_tensor(knobs)[:, None, None] * self.costs[items]


def _bar(scores: Tensor) -> Tensor:
    return scores - _TIE * scores.abs()


def _ranks(others_ahead: Tensor, own: Tensor, targets: Ragged) -> Ints:
    """Add the user's better targets to the other items ahead, so that no two targets share a rank."""
    ranks: Ints = others_ahead.cpu().numpy() + 1
    for at_one_knob, scores in zip(ranks, own.cpu().numpy(), strict=True):
        at_one_knob[np.lexsort((-scores, targets.rows))] += targets.places
    return ranks
