"""Centring: s − weight × the item's mean score over users. It takes off whatever the model gives to everyone."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.data.query import user_blocks
from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.ranking.ranker import Ranker

_USERS = 4096


class ItemCosts(nn.Module, ABC):
    """A cost per item, learned from a finished model's scores. The knob times the cost is taken off each score."""

    costs: Tensor
    cross_fitted = False
    """Whether the costs depend on which fold of reactions is left out."""

    @classmethod
    def of(cls, counts: Tensor, settings: Any) -> Self:
        """Make the costs of items with these counts, given the re-ranker's own settings."""
        return cls(counts)

    @abstractmethod
    def observe(self, ranker: Ranker, knob: float, shards: Shards) -> None:
        """Learn from the model that ranks by this knob."""

    def without(self, fold: int) -> Tensor:
        """(items,) costs that have not learned from this fold of reactions."""
        return self.costs

    def inherit(self, evaluated: "ItemCosts", items: Ints) -> None:
        """Before a final fit, take what it cannot learn. ``items`` are its own in the other's numbers, or -1."""


class Centring(ItemCosts):
    """An item's cost is its mean score over users."""

    def __init__(self, counts: Tensor) -> None:
        super().__init__()
        self.register_buffer("costs", torch.zeros_like(counts))

    def observe(self, ranker: Ranker, knob: float, shards: Shards) -> None:
        self.costs.copy_(mean_scores(ranker, knob, shards))


def mean_scores(ranker: Ranker, knob: float, shards: Shards) -> Tensor:
    """Average each item's score over a sample of users. Shards hold users by hash, so the first few will do."""
    total, users = torch.zeros_like(ranker.costs), 0
    for shard in shards:
        rows = np.flatnonzero(shard.train.lengths)
        rows = rows[:: -(-len(rows) // _USERS) or 1]
        for block in user_blocks(rows, shard.train, len(total)):
            total += ranker.all_scores(ranker.encode(shard.users[block], shard.train.take(block)), knob).sum(0)
        if (users := users + len(rows)) >= _USERS // 2:
            break
    return total / max(users, 1)


def sampled_scores(ranker: Ranker, knob: float, shards: Shards, users: int) -> Iterator[tuple[Ragged, Tensor]]:
    """Give the histories and the scores of so many users, in blocks."""
    for shard in shards:
        rows = np.flatnonzero(shard.train.lengths)[:users]
        for block in user_blocks(rows, shard.train, ranker.size):
            histories = shard.train.take(block)
            yield histories, ranker.all_scores(ranker.encode(shard.users[block], histories), knob)
        if not (users := users - len(rows)):
            return
