"""A training step's input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.compute.layers import lookup
from tailwise.recmodels.compute.matching import Match, match_listed

BLOCK_SCORES = 1 << 25
"""The most positions × shared negatives that are scored at once."""
_BY_POSITION = ("users", "candidates", "live", "times", "shares", "worth")


@dataclass(frozen=True)
class Batch:
    """A position is one prediction: a user at some point of their history, a positive and its negatives.

    The recommendation loss sees columns: the positive, then the shared negatives if there are any, or else its own.
    """

    items: Tensor
    """(distinct,) the items that the batch touches. ``candidates``, ``shared`` and ``layout`` index into this."""
    users: Tensor
    """(positions,)"""
    candidates: Tensor
    """(positions, 1 + negatives), the positive and at least one negative of its own."""
    live: Tensor
    """(positions,) 0 where a position must not count, as when its user has seen every item; otherwise 1."""
    layout: Layout | None = None
    """The histories whose values are the positions, for a sequential backbone."""
    shared: Tensor | None = None
    log_q: Tensor | None = None
    """(distinct,) the log of each item's chance to be drawn as a shared negative, where the loss corrects for it."""
    times: Tensor | None = None
    """(positions,) of the positives."""
    epoch: int = 1
    shares: Tensor | None = None
    """(positions, own negatives) how many of its user's pairs each stands for, where the sampler says."""
    worth: Tensor | None = None
    """(positions,) of the positives, over the mean of the training events, where events differ in that."""
    dealt: Tensor | None = None
    """(groups, negatives) for equal runs of positions, which a softmax of dot products takes in place of ``shared``."""

    @property
    def counted(self) -> Tensor:
        """(positions,) how much each position's loss counts."""
        return self.live if self.worth is None else self.live * self.worth

    def in_blocks(self, losses: Callable[..., Tensor], *by_position: Tensor | None) -> Tensor:
        """Give ``losses(batch, *by_position)``, which has a row for each position and reads no other position's.

        Where the scores would be too many, as in a full softmax, they are made for a block of positions at a time, and
        made again for the gradient.
        """
        size = len(self.users) if self.shared is None else max(1, BLOCK_SCORES // len(self.shared))
        if size >= len(self.users):
            return losses(self, *by_position)

        def block(start: int) -> Tensor:
            def cut(values: Tensor | None) -> Any:
                return None if values is None else values[start : start + size]

            own = replace(self, **{name: cut(getattr(self, name)) for name in _BY_POSITION})
            found: Tensor = checkpoint(losses, own, *map(cut, by_position), use_reentrant=False)
            return found

        return torch.cat([block(start) for start in range(0, len(self.users), size)])

    def scores(self, match: Match, users: Tensor, items: Tensor) -> Tensor:
        """(positions, columns) matches of (positions, d) users with (distinct, d) items."""
        if self.shared is None:
            return match_listed(match, users, items, self.candidates)
        positive = match_listed(match, users, items, self.candidates[:, :1])
        return torch.cat((positive, match(users, lookup(items, self.shared))), dim=1)

    def spread(self, values: Tensor) -> Tensor:
        """(distinct,) values to (positions, columns)."""
        if self.shared is None:
            return lookup(values, self.candidates)
        negatives = lookup(values, self.shared).expand(len(self.users), -1)
        return torch.cat((lookup(values, self.candidates[:, :1]), negatives), dim=1)

    def corrected(self, scores: Tensor) -> Tensor:
        """Take ln q off the scores, and put -inf where a shared negative is the position's positive."""
        if self.shared is None:
            return scores
        if self.log_q is not None:
            scores = scores - self.spread(self.log_q)
        columns = torch.cat((self.shared.new_full((1,), -1), self.shared))
        return scores.masked_fill(columns == self.candidates[:, :1], -torch.inf)
