"""Lists, scores and neighbours by item index, for any number of users, with a fallback for those without a history."""

from functools import cached_property
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, offsets_of, spans
from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.ranking.ranker import ITEM_BLOCK, Ranker, user_blocks

Fallback = Literal["most_popular", "none"]
_PAIRS = 1 << 15


class Serving:
    """``users`` are rows of the user table, or -1. ``barred`` marks the items that no list may hold."""

    def __init__(self, stored: Stored, ranker: Ranker) -> None:
        self._stored, self._ranker, self._counts = stored, ranker, stored.model.popularity.count

    def lists(
        self,
        users: Ints,
        histories: Ragged,
        k: int,
        exclude_seen: bool = True,
        barred: Bools | None = None,
        fallback: Fallback = "most_popular",
    ) -> Lists:
        ranker, rows, pieces = self._ranker.without(barred), [], []
        for block in user_blocks(np.flatnonzero(histories.lengths), histories, len(self._counts), ranker.room):
            own = histories.take(block)
            hidden = own if exclude_seen else own.tail(0)
            pieces.append(ranker.top(ranker.encode(users[block], own), hidden, k, self._stored.knob))
            rows.append(block)
        cold = np.flatnonzero(histories.lengths == 0)
        items = self.most_popular(k, barred) if len(cold) and fallback != "none" else np.arange(0)
        same = Ragged(np.tile(items, len(cold)), np.arange(len(cold) + 1) * len(items))
        pieces.append(Lists(same, self._counts[same.values].astype(np.float32)))

        joined, order = Ragged.concat([piece.items for piece in pieces]), np.concatenate([*rows, cold]).argsort()
        scores = np.concatenate([piece.scores for piece in pieces])
        return Lists(joined.take(order), scores[spans(joined.offsets[order], joined.lengths[order])])

    def most_popular(self, k: int, barred: Bools | None = None) -> Ints:
        return (self._by_count if barred is None else self._by_count[~barred[self._by_count]])[:k]

    def scores(self, users: Ints, histories: Ragged, candidates: Ragged, fallback: Fallback = "most_popular") -> Floats:
        """Score ``candidates.values``. Without a history, a score is the item's count, or with no fallback NaN."""
        scores = self._counts[candidates.values] if fallback != "none" else np.full(len(candidates.values), np.nan)
        for block in user_blocks(np.flatnonzero(histories.lengths * candidates.lengths), histories, len(self._counts)):
            encoded = self._ranker.encode(users[block], histories.take(block))
            places, owners = spans(candidates.offsets[block], candidates.lengths[block]), candidates.take(block).rows
            for start in range(0, len(places), _PAIRS):
                some = slice(start, start + _PAIRS)
                pairs = owners[some], candidates.values[places[some]]
                scores[places[some]] = self._ranker.pair_scores(encoded, *pairs, self._stored.knob).cpu().numpy()
        return scores

    def similar(self, items: Ints, k: int, barred: Bools | None = None) -> Lists:
        """List similar items, by the cosine of their vectors, or by the positive weights of a model that has those.

        An item with no training event has learned no place, so it neither has nor is a neighbour.
        """
        device = self._stored.model.counts.device
        own = torch.tensor(items, device=device)
        weights = self._stored.model.head.similarities(own)
        unlearned = torch.tensor(self._counts == 0, device=device)
        hidden = unlearned if barred is None else unlearned | torch.tensor(barred, device=device)
        scores, found = torch.empty((len(items), 0), device=device), own.new_empty((len(items), 0))
        for block in torch.arange(len(self._counts), device=device).split(ITEM_BLOCK):
            masked = hidden[block] | (own[:, None] == block) | unlearned[own, None]
            if weights is None:
                alike = self._unit_vectors[own] @ self._unit_vectors[block].T
            else:
                alike, masked = weights[:, block], masked | (weights[:, block] <= 0)
            best, columns = largest(alike.masked_fill_(masked, -torch.inf), k)
            scores, order = largest(torch.cat((scores, best), 1), k)
            found = torch.cat((found, block[columns]), 1).gather(1, order)
        real: NDArray[np.bool_] = scores.isfinite().cpu().numpy()
        return Lists(Ragged(found.cpu().numpy()[real], offsets_of(real.sum(1))), scores.cpu().numpy()[real])

    @cached_property
    def _by_count(self) -> Ints:
        return np.argsort(-self._counts, kind="stable")

    @cached_property
    @torch.no_grad()
    def _unit_vectors(self) -> Tensor:
        """Of a head with several tables, the one for interest."""
        if not (tables := self._stored.model.head.item_vectors()):
            raise ValueError(f"{self._stored.model.settings.name} learns no item vectors, so no items are similar")
        return F.normalize(next(iter(tables.values())), dim=1)
