"""Scores, ranks and top lists from a trained head, in blocks of items so that memory stays bounded."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.compute import devices
from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.compute.layers import lookup
from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Bools, Ints, Ragged
from tailwise.recmodels.debiasing.heads.base import Encoded, Head, UpperBound

USER_BLOCK = 256
ITEM_BLOCK = 1 << 15
FIRST_ITEM_BLOCK = 512
_DIRECT_SCORES = 1 << 27
"""The most users × items in a block, as a direct head holds a score for each."""
_CACHED = 1 << 19
"""Scores that are compared at once."""
_PRUNED_SHARE = 8
"""Pairs are matched one by one for at most this fraction of a block, being dearer than a whole block's."""
_TIE = 1e-6
"""Scores this close, relative to their size, are tied: a block and a pair of the same vectors can round apart."""
_SEARCHED_AT_ONCE = 32
"""Blocks of users. An index meets each of its cells once for all of them."""

Finder = Callable[[Callable[[Tensor], Tensor], Ragged, int], Tensor]
"""Gives (users, n) candidates or -1, from the users' scores of any items it asks for, their hidden items, and k."""


def user_blocks(rows: Ints, histories: Ragged, items: int = 1, room: int = 1) -> Iterator[Ints]:
    """Users with histories of like length go together, so that an encoder pads little. ``room`` is a ranker's."""
    rows = rows[np.argsort(histories.lengths[rows], kind="stable")]
    size = room * max(1, min(USER_BLOCK, _DIRECT_SCORES // items))
    for start in range(0, len(rows), size):
        yield rows[start : start + size]


class Ranker:
    """Holds the encoded catalogue. Methods take one block of users."""

    @torch.no_grad()
    def __init__(self, head: Head) -> None:
        self._head = head.eval()
        self.items = _finite(head.encode_items())
        self._device = self.items.vectors.device
        self.room = devices.room(self._device)
        devices.need_no_compiler(self._device)
        self._ceilings: dict[int, UpperBound | None] = {}
        self._barred: Tensor | None = None
        self._finder: Finder | None = None

    @property
    def head(self) -> Head:
        return self._head

    def without(self, barred: Bools | None) -> Self:
        """A ranker whose top lists never hold the marked items."""
        other = copy.copy(self)
        other._barred = None if barred is None else torch.tensor(barred, device=self._device)
        return other

    def within(self, finder: Finder) -> Self:
        """A ranker whose top lists at one knob are the best of a finder's candidates, where those fill them."""
        other = copy.copy(self)
        other._finder, other.room = finder, _SEARCHED_AT_ONCE
        return other

    def head_knob(self, knob: float) -> float:
        """Give the value that the head's knob has at this value of the ranker's."""
        return knob

    @torch.no_grad()
    def encode(self, users: Ints, histories: Ragged) -> Encoded:
        if self._finder is None:
            return _finite(self._head.encode_users(self._tensor(users), histories, self.items))
        blocks = np.array_split(np.arange(len(users)), -(-len(users) // USER_BLOCK))
        found = [
            self._head.encode_users(self._tensor(users[rows]), histories.take(rows), self.items) for rows in blocks
        ]
        return _finite(Encoded(torch.cat([own.vectors for own in found]), torch.cat([own.gates for own in found])))

    @torch.no_grad()
    def shared_scores(self, users: Encoded, items: Tensor, knob: float) -> Tensor:
        """(users, items) scores of the same items for all, by the head's knob and before the users' gates."""
        vectors, costs = self.items.vectors[items], knob * self.items.gates[items]
        return torch.cat([self._head.match(some, vectors).sub_(costs) for some in users.vectors.split(USER_BLOCK)])

    @torch.no_grad()
    def scores(self, users: Encoded, items: Ints, knob: float) -> Tensor:
        """Final scores of each user's own items, (users, n)."""
        return users.gates[:, None] * self._pairs(users, self._tensor(items), [knob])[0]

    @torch.no_grad()
    def pair_scores(self, users: Encoded, rows: Ints, items: Ints, knob: float) -> Tensor:
        """Final scores of pairs: a row of ``users`` and an item each."""
        at = self._tensor(rows)
        return users.gates[at] * self._pairs(users, self._tensor(items)[:, None], [knob], at)[0, :, 0]

    @torch.no_grad()
    def all_scores(self, users: Encoded, knob: float) -> Tensor:
        """Final scores of the whole catalogue, (users, items)."""
        return users.gates[:, None] * (self._matches(users, slice(None)) - knob * self.items.gates)

    @torch.no_grad()
    def sampled_ranks(
        self, users: Encoded, targets: Ragged, negatives: Ints, live: Ints, knobs: Sequence[float]
    ) -> Ints:
        """(knobs, targets) ranks among each user's targets and negatives. Users not ``live`` have no negatives."""
        rows = self._tensor(targets.rows)
        own = self._target_scores(users, targets, knobs)
        rivals = self._pairs(users, self._tensor(negatives), knobs)
        ahead = (rivals[:, rows] >= _bar(own)[..., None]).sum(-1)
        return _ranks(ahead * self._tensor(live)[rows], own, targets)

    @torch.no_grad()
    def full_ranks(
        self, users: Encoded, targets: Ragged, hidden: Ragged, knobs: Sequence[float], limit: int | None = None
    ) -> Ints:
        """(knobs, targets) ranks in the whole catalogue less the ``hidden`` items. Ties go against the target.

        Counting stops for a target once it is past ``limit``, as most soon are: such a rank is only a lower bound.
        """
        own = self._target_scores(users, targets, knobs)
        bars, values = _bar(own), own.new_tensor(knobs)
        ahead = torch.zeros_like(own, dtype=torch.int64)
        rows, masked, compared = self._tensor(targets.rows), hidden.joined(targets), _CACHED * self.room**2
        for block in self._blocks(first=FIRST_ITEM_BLOCK if limit else ITEM_BLOCK):
            at_knob, at_target = (ahead < (limit or torch.inf)).nonzero(as_tuple=True)
            if not len(at_knob):
                break
            counted, places = rows[at_target].unique(return_inverse=True)
            matches = self._matches(users, block, counted)
            self._mask(matches, masked.take(counted.cpu().numpy()), block)
            for some in torch.arange(len(places), device=self._device).split(max(1, compared // matches.shape[1])):
                pairs = at_knob[some], at_target[some]
                rivals = lookup(matches, places[some]).addcmul_(
                    values[pairs[0], None], self.items.gates[block], value=-1
                )
                ahead[pairs] += rivals.ge_(bars[pairs][:, None]).sum(1).long()
        return _ranks(ahead, own, targets)

    def top(self, users: Encoded, hidden: Ragged, k: int, knob: float) -> Lists:
        """The ``k`` best items per user, less the ``hidden`` ones."""
        return self.tops(users, hidden, k, [knob])[0]

    @torch.no_grad()
    def tops(self, users: Encoded, hidden: Ragged, k: int, knobs: Sequence[float]) -> list[Lists]:
        """Likewise at each knob, from one pass of matches."""
        if self._finder is not None and len(knobs) == 1:
            return [_lists(*self._found(self._finder, users, hidden, k, knobs[0]), users.gates)]
        items, scores = self._exact(users, hidden, k, knobs)
        at_knobs = zip(items.chunk(len(knobs)), scores.chunk(len(knobs)), strict=True)
        return [_lists(own, values, users.gates) for own, values in at_knobs]

    def _found(self, finder: Finder, users: Encoded, hidden: Ragged, k: int, knob: float) -> tuple[Tensor, Tensor]:
        k = min(k, len(self.items.gates))
        candidates = finder(partial(self.shared_scores, users, knob=knob), hidden, k)
        candidates = F.pad(candidates, (0, max(0, k - candidates.shape[1])), value=-1)
        blocks = torch.arange(len(hidden)).split(USER_BLOCK)
        exact = torch.cat([self._pairs(users, candidates[rows].clamp(min=0), [knob], rows)[0] for rows in blocks])
        scores, order = exact.masked_fill_(candidates < 0, -torch.inf).topk(k)
        items, short = candidates.gather(1, order), scores[:, -1].isinf().nonzero()[:, 0]
        for rows in short.split(USER_BLOCK) if len(short) else ():
            some = Encoded(users.vectors[rows], users.gates[rows])
            items[rows], scores[rows] = self._exact(some, hidden.take(rows.numpy()), k, [knob])
        return items, scores

    def _exact(self, users: Encoded, hidden: Ragged, k: int, knobs: Sequence[float]) -> tuple[Tensor, Tensor]:
        """Give the (knobs × users, k) best items, and their scores before the users' gates."""
        scores = users.vectors.new_empty((len(knobs) * len(hidden), 0))
        items = torch.empty_like(scores, dtype=torch.int64)
        for block in self._blocks(first=ITEM_BLOCK):
            if len(knobs) == 1:
                best, columns = self._top_of(block, users, hidden, k, knobs[0])
            else:
                matches = self._mask(self._matches(users, block), hidden, block)
                found = [largest(matches.sub(self.items.gates[block], alpha=knob), k) for knob in knobs]
                best, columns = (torch.cat(parts) for parts in zip(*found, strict=True))
            scores, order = largest(torch.cat((scores, best), 1), k)
            items = torch.cat((items, columns + block.start), 1).gather(1, order)
        return items, scores

    def _top_of(self, block: slice, encoded: Encoded, hidden: Ragged, k: int, knob: float) -> tuple[Tensor, Tensor]:
        """A head with a ceiling is matched only with the items of highest ceiling, until no other could come in."""

        def finished(matches: Tensor, hidden: Ragged) -> Tensor:
            return self._mask(matches.sub_(self.items.gates[block], alpha=knob) if knob else matches, hidden, block)

        users, vectors = encoded.vectors, self.items.vectors[block]
        ceiling = self._ceiling(block) if len(vectors) >= _PRUNED_SHARE * 4 * k else None
        if ceiling is None:
            return largest(finished(self._matches(encoded, block), hidden), k)
        ceilings = finished(ceiling(users), hidden)
        best, columns = users.new_empty((len(users), k)), users.new_empty((len(users), k), dtype=torch.int64)
        unsure, tried = torch.arange(len(users), device=self._device), 4 * k
        while len(unsure) and _PRUNED_SHARE * tried <= len(vectors):
            bounds, hopefuls = largest(ceilings if len(unsure) == len(users) else ceilings[unsure], tried)
            exact = self._pairs(encoded, hopefuls + block.start, [knob], unsure)[0]
            found = exact.masked_fill_(bounds.isinf(), -torch.inf).topk(k)
            best[unsure], columns[unsure] = found.values, hopefuls.gather(1, found.indices)
            unsure, tried = unsure[found.values[:, -1] < bounds[:, -1]], 4 * tried
        if len(unsure):
            matches = self._matches(encoded, block, unsure)
            best[unsure], columns[unsure] = largest(finished(matches, hidden.take(unsure.cpu().numpy())), k)
        return best, columns

    def _ceiling(self, block: slice) -> UpperBound | None:
        if block.start not in self._ceilings:
            self._ceilings[block.start] = self._head.ceiling(self.items.vectors[block])
        return self._ceilings[block.start]

    def _blocks(self, first: int) -> Iterator[slice]:
        """The catalogue, in blocks that grow from this size."""
        start, size = 0, min(first, ITEM_BLOCK)
        while start < len(self.items.gates):
            yield slice(start, start + size)
            start, size = start + size, min(2 * size, ITEM_BLOCK)

    def _mask(self, scores: Tensor, masked: Ragged, block: slice) -> Tensor:
        inside = (masked.values >= block.start) & (masked.values < block.stop)
        scores[self._tensor(masked.rows[inside]), self._tensor(masked.values[inside] - block.start)] = -torch.inf
        return scores if self._barred is None else scores.masked_fill_(self._barred[block], -torch.inf)

    def _target_scores(self, users: Encoded, targets: Ragged, knobs: Sequence[float]) -> Tensor:
        return self._pairs(users, self._tensor(targets.values)[:, None], knobs, self._tensor(targets.rows))[..., 0]

    def _matches(self, users: Encoded, block: slice, rows: Tensor | None = None) -> Tensor:
        """(rows, block) matches, in a tensor of their own. Without ``rows``, of all the users."""
        at = slice(None) if rows is None else rows
        matches = self._head.match(users.vectors[at], self.items.vectors[block])
        return matches if users.direct is None else matches.add_(users.direct[at, block])

    def _pairs(self, users: Encoded, items: Tensor, knobs: Sequence[float], rows: Tensor | None = None) -> Tensor:
        """(knobs, rows, n) scores of each row's own items, before the users' gates."""
        rows = torch.arange(len(items), device=self._device) if rows is None else rows
        matches = self._head.match(lookup(users.vectors, rows), lookup(self.items.vectors, items))
        if users.direct is not None:
            matches += users.direct[rows[:, None], items]
        return matches - matches.new_tensor(knobs)[:, None, None] * self.items.gates[items]

    def _tensor(self, array: Ints) -> Tensor:
        return torch.as_tensor(array, device=self._device)


def _lists(items: Tensor, scores: Tensor, gates: Tensor) -> Lists:
    real = scores.isfinite().cpu().numpy().ravel()
    lists = Ragged(items.cpu().numpy().ravel(), np.arange(len(items) + 1) * items.shape[1])
    return Lists(lists.keep(real), (scores * gates[:, None]).cpu().numpy().ravel()[real])


def _finite(encoded: Encoded) -> Encoded:
    # NaN compares false with everything, so it would rank every target first.
    if not all(part.sum().isfinite() for part in (encoded.vectors, encoded.direct) if part is not None):
        raise NotFiniteError("the model's vectors are not finite")
    return encoded


def _bar(scores: Tensor) -> Tensor:
    return scores - _TIE * scores.abs()


def _ranks(others_ahead: Tensor, own: Tensor, targets: Ragged) -> Ints:
    """Add the user's better targets to the other items ahead, so that no two targets share a rank."""
    ranks: Ints = others_ahead.cpu().numpy() + 1
    for at_knob, scores in zip(ranks, own.cpu().numpy(), strict=True):
        at_knob[np.lexsort((-scores, targets.rows))] += targets.places
    return ranks
