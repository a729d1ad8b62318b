"""Scores, ranks and top lists from a trained head, in blocks of items so that memory stays bounded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.heads.base import Encoded, Head
from tailwise.recmodels.layers import lookup

USER_BLOCK = 256
ITEM_BLOCK = 4096
_TIE = 1e-6
"""Scores this close, relative to their size, are tied: a block and a pair of the same vectors can round apart."""


class NotFiniteError(ArithmeticError):
    """A loss or a score is NaN or infinite."""


def user_blocks(rows: Ints) -> Iterator[Ints]:
    for start in range(0, len(rows), USER_BLOCK):
        yield rows[start : start + USER_BLOCK]


@dataclass(frozen=True)
class TopLists:
    items: Ragged
    """Best first. A list is short when its user has fewer candidates."""
    scores: NDArray[np.float32]
    """The score of each of ``items.values``."""


class Ranker:
    """Holds the encoded catalogue. Methods take one block of users."""

    @torch.no_grad()
    def __init__(self, head: Head) -> None:
        self._head = head.eval()
        self.items = _finite(head.encode_items())
        self._device = self.items.vectors.device

    @torch.no_grad()
    def encode(self, users: Ints, histories: Ragged) -> Encoded:
        return _finite(self._head.encode_users(self._tensor(users), histories, self.items))

    @torch.no_grad()
    def scores(self, users: Encoded, items: Ints, knob: float) -> Tensor:
        """Final scores of each user's own items, (users, n)."""
        return users.gates[:, None] * self._pairs(users.vectors, self._tensor(items), [knob])[0]

    @torch.no_grad()
    def sampled_ranks(
        self, users: Encoded, targets: Ragged, negatives: Ints, live: Ints, knobs: Sequence[float]
    ) -> Ints:
        """(knobs, targets) ranks among each user's targets and negatives. Users not ``live`` have no negatives."""
        rows = self._tensor(targets.rows)
        own = self._target_scores(users, targets, knobs)
        rivals = self._pairs(users.vectors, self._tensor(negatives), knobs)
        ahead = (rivals[:, rows] >= _bar(own)[..., None]).sum(-1)
        return _ranks(ahead * self._tensor(live)[rows], own, targets)

    @torch.no_grad()
    def full_ranks(self, users: Encoded, targets: Ragged, hidden: Ragged, knobs: Sequence[float]) -> Ints:
        """(knobs, targets) ranks in the whole catalogue less the ``hidden`` items. Ties go against the target."""
        own = self._target_scores(users, targets, knobs)
        bars = _bar(own)
        ahead = torch.zeros_like(own, dtype=torch.int64)
        rows = self._tensor(targets.rows)
        for _, matches, gates in self._blocks(users, hidden, targets):
            for start in range(0, len(rows), USER_BLOCK):
                some = slice(start, start + USER_BLOCK)
                rivals = lookup(matches, rows[some])
                for index, knob in enumerate(knobs):
                    ahead[index, some] += rivals.sub(gates, alpha=knob).ge_(bars[index, some, None]).sum(1).long()
        return _ranks(ahead, own, targets)

    @torch.no_grad()
    def top(self, users: Encoded, hidden: Ragged, k: int, knob: float) -> TopLists:
        """The ``k`` best items per user, less the ``hidden`` ones."""
        scores = users.vectors.new_empty((len(hidden), 0))
        items = torch.empty_like(scores, dtype=torch.int64)
        for start, matches, gates in self._blocks(users, hidden):
            best = matches.sub_(gates, alpha=knob).topk(min(k, len(gates)))
            scores, items = torch.cat((scores, best.values), 1), torch.cat((items, best.indices + start), 1)
            scores, order = scores.topk(min(k, scores.shape[1]))
            items = items.gather(1, order)
        real = scores.isfinite().cpu().numpy().ravel()
        lists = Ragged(items.cpu().numpy().ravel(), np.arange(len(hidden) + 1) * items.shape[1])
        return TopLists(lists.keep(real), (scores * users.gates[:, None]).cpu().numpy().ravel()[real])

    def _blocks(self, users: Encoded, *masks: Ragged) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each block's first item, its matches with -inf at the masked items, and its gates."""
        rows = np.concatenate([mask.rows for mask in masks])
        items = np.concatenate([mask.values for mask in masks])
        for start in range(0, len(self.items.gates), ITEM_BLOCK):
            block = slice(start, start + ITEM_BLOCK)
            matches = self._head.match(users.vectors, self.items.vectors[block])
            inside = (items >= block.start) & (items < block.stop)
            matches[self._tensor(rows[inside]), self._tensor(items[inside] - start)] = -torch.inf
            yield start, matches, self.items.gates[block]

    def _target_scores(self, users: Encoded, targets: Ragged, knobs: Sequence[float]) -> Tensor:
        vectors = lookup(users.vectors, self._tensor(targets.rows))
        return self._pairs(vectors, self._tensor(targets.values)[:, None], knobs)[..., 0]

    def _pairs(self, users: Tensor, items: Tensor, knobs: Sequence[float]) -> Tensor:
        """(knobs, users, n) scores before the users' gates."""
        matches = self._head.match(users, lookup(self.items.vectors, items))
        return matches - matches.new_tensor(knobs)[:, None, None] * self.items.gates[items]

    def _tensor(self, array: Ints) -> Tensor:
        return torch.as_tensor(array, device=self._device)


def _finite(encoded: Encoded) -> Encoded:
    # NaN compares false with everything, so it would rank every target first.
    if not encoded.vectors.sum().isfinite():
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
