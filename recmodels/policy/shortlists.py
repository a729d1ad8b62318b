"""A block of users' candidates, from which lists are picked at any prices without scoring anything again."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.sources.base import Scores, lists_of, padded


@dataclass(frozen=True)
class Shortlist:
    """(users, n) items with their scores, which are -inf where a user has fewer."""

    items: Tensor
    scores: Tensor

    @classmethod
    def of(cls, users: Scores, candidates: Ragged) -> "Shortlist":
        return cls(*padded(candidates, users.at(candidates)))

    def best(self, n: int, prices: Tensor | None = None) -> "Shortlist":
        """Keep each user's ``n`` best items by score less price, best first."""
        values = self.scores if prices is None else self.scores - prices[self.items]
        columns = values.topk(min(n, values.shape[1])).indices
        return Shortlist(self.items.gather(1, columns), self.scores.gather(1, columns))

    def joined(self, other: "Shortlist") -> "Shortlist":
        return Shortlist(torch.cat((self.items, other.items), 1), torch.cat((self.scores, other.scores), 1))

    def lists(self) -> Lists:
        """Order each user's items by their scores."""
        ordered = self.best(self.items.shape[1])
        return lists_of(ordered.scores, ordered.items)


@dataclass(frozen=True)
class MixedShortlist:
    """Some candidates, and for a mixed list the user's own items, of which it may hold only so many."""

    candidates: Shortlist
    repeats: Shortlist | None = None
    most_repeats: int = 0

    def picked(self, k: int, prices: Tensor) -> Shortlist:
        """Pick each user's list by score less price."""
        if self.repeats is None:
            return self.candidates.best(k, prices)
        return self.candidates.joined(self.repeats.best(self.most_repeats, prices)).best(k, prices)
