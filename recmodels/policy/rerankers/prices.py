"""Prices on chances: a list holds the best items by log-odds less price, and stands in the order of the log-odds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.query import most_repeats
from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.policy.rerankers.centring import ItemCosts
from tailwise.recmodels.policy.shortlists import MixedShortlist, Shortlist
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.sources.base import Excluded, Scores, Source
from tailwise.recmodels.sources.scores import Scaled

LIKED = 60


class ItemPrices(ItemCosts):
    """An item's cost is its price at a strength of 1. It is below 0 for an item that lacks buyers."""

    liked: Tensor
    """Items that are every user's candidates, as people like them however seldom they are shown, or -1."""

    def __init__(self, counts: Tensor) -> None:
        super().__init__()
        self.register_buffer("costs", torch.zeros_like(counts))
        self.register_buffer("liked", torch.full((min(LIKED, len(counts)),), -1))

    def observe(self, ranker: Ranker, knob: float, shards: Shards) -> None:
        """Leave the prices to ``fitting.prices``, as they depend on which repeats the lists may hold."""

    def take_over(self, earlier: "ItemPrices", items: Ints) -> None:
        """Keep the prices of a fit to a few events less. ``items`` are in its numbers, or -1 for new ones."""
        self.costs.copy_(earlier.costs[torch.tensor(items)] * torch.tensor(items >= 0))
        liked = np.flatnonzero(np.isin(items, earlier.liked.numpy()) & (items >= 0))
        self.liked[: len(liked)] = torch.tensor(liked)


class _WithLiked(Scaled):
    def __init__(self, inner: Scores, liked: Ints) -> None:
        super().__init__(inner)
        self._liked = liked

    def shortlist(self, excluded: Excluded, n: int) -> Ragged:
        liked = self._liked if excluded.closed is None else self._liked[~excluded.closed.cpu().numpy()[self._liked]]
        further = Ragged.tiled(liked, self.users).without(excluded.own)
        return super().shortlist(excluded, n).joined(further).distinct()


class PricedRanker(Ranker):
    """Ranks the candidates of a source whose costs only pick a list. They change no score, and so no order."""

    def __init__(self, source: Source, liked: Tensor) -> None:
        super().__init__(source)
        self._liked = liked[liked >= 0].cpu().numpy()

    def encode(self, users: Ints, histories: Ragged, lazy: bool = False) -> Scores:
        scores = super().encode(users, histories, lazy)
        return _WithLiked(scores, self._liked) if len(self._liked) else scores

    def scores(self, users: Scores, knob: float) -> Scores:
        return users

    def prices(self, knob: float) -> Tensor:
        return knob * self.costs

    def top(self, users: Scores, hidden: Ragged, k: int, knob: float) -> Lists:
        return self.tops(users, hidden, k, [knob])[0]

    def tops(self, users: Scores, hidden: Ragged, k: int, knobs: Sequence[float]) -> list[Lists]:
        return self._picked(self.shortlist(users, hidden, k), k, knobs)

    def mixed_tops(self, users: Scores, histories: Ragged, k: int, knobs: Sequence[float], depth: int) -> list[Lists]:
        return self._picked(self.mixed_shortlist(users, histories, k, depth), depth, knobs)

    def sampled_ranks(
        self, users: Scores, targets: Ragged, negatives: Ints, live: Ints, knobs: Sequence[float]
    ) -> Ints:
        return super().sampled_ranks(users, targets, negatives, live, [0.0] * len(knobs))

    @torch.no_grad()
    def shortlist(self, users: Scores, hidden: Ragged, k: int) -> MixedShortlist:
        """Score the candidates for lists of ``k``."""
        return MixedShortlist(Shortlist.of(users, users.shortlist(Excluded(hidden), k)))

    def mixed_shortlist(self, users: Scores, histories: Ragged, k: int, depth: int) -> MixedShortlist:
        """Likewise for lists of ``depth``, with as many repeats as a mixed list of ``k`` may hold."""
        own = Shortlist.of(users, self.repeatable(users, histories))
        return replace(self.shortlist(users, histories, depth), repeats=own, most_repeats=most_repeats(k))

    def _picked(self, shortlist: MixedShortlist, k: int, knobs: Sequence[float]) -> list[Lists]:
        return [shortlist.picked(k, self.prices(knob).cpu()).lists() for knob in knobs]
