"""What can be measured: a ranker's scores, or finished lists from anywhere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.evaluation.cases import UNRANKED, Cases, UserBlock, ranks_in
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.sources.base import Excluded
from tailwise.recmodels.sources.scores import Shared

Judged = Sequence[tuple[Sequence[int], Ranker]]
"""Folds of reactions to random traffic, each group with a ranker that has not learned from them."""

_MANY_TARGETS = 4
"""Per user. From here on, it is cheaper to look the targets up in a top list than to count the items above each."""
_SHORTLISTED = 50
"""How far ranks go in a shortlist, when no limit is asked for."""


@dataclass(frozen=True)
class Scored:
    """A ranker, to be measured at some values of its knob. Ranks are exact, and ties go against the target."""

    ranker: Ranker
    knobs: Sequence[float] = (0.0,)
    judged: Judged = ()
    """With these, the smoothed like rate is measured too."""
    exact_ties: bool = True
    """If not, ranks may be read from the top lists where that is cheaper, and a tie then falls either way."""

    @property
    def room(self) -> int:
        return self.ranker.room

    def answer(self, block: UserBlock, k: int) -> "ScoredAnswer":
        return ScoredAnswer(self, block, k)


@dataclass(frozen=True)
class Listed:
    """Finished lists, such as the bestsellers or a release's. A target's rank is its place in its user's list."""

    lists: Callable[[UserBlock, int], Ragged]
    """From a block of users and a length to their lists, best first. -1 is an item that the dataset lacks."""
    scored: Scored | None = None
    """The ranker behind them, at their one knob. It gives sampled ranks, and ranks past the lists' end."""
    values: Floats | None = None
    """What a hit on each of the dataset's items is worth in money, where a rule says that."""

    @property
    def room(self) -> int:
        return self.scored.room if self.scored else 1

    def answer(self, block: UserBlock, k: int) -> "ListedAnswer":
        return ListedAnswer([self.lists(block, k)], self.scored.answer(block, k) if self.scored else None)


Subject = Scored | Listed


class ScoredAnswer:
    """A ranker's lists and ranks for one block of users, who are encoded once for all of them."""

    def __init__(self, subject: Scored, block: UserBlock, k: int) -> None:
        self._subject, self._block, self._k = subject, block, k
        self._users = subject.ranker.encode(block.users, block.histories)

    @property
    def scored(self) -> "ScoredAnswer":
        return self

    @cached_property
    def lists(self) -> list[Ragged]:
        """The top lists at each knob."""
        return [top.items for top in self._tops(self._k)]

    def ranks(self, items: Ragged, limit: int | None) -> Ints:
        """Give the (knobs, items) ranks of each user's items in the whole catalogue, exact up to ``limit``.

        Where lists come from a shortlist, so do the ranks, and any other item is unranked.
        """
        subject = self._subject
        if self._users.shortlists:
            short = limit is not None and limit <= self._k
            whole = self.lists if short else [top.items for top in self._tops(max(limit or 0, _SHORTLISTED))]
            return np.stack([ranks_in(lists, items) for lists in whole])
        cheaper = self._users.dense and items.lengths.mean() > _MANY_TARGETS
        if cheaper and not subject.exact_ties and limit == self._k:
            return np.stack([ranks_in(lists, items) for lists in self.lists])
        block, hidden = self._block, self._block.hidden
        if block.mixed:
            hidden = subject.ranker.but_repeats(self._users, hidden, block.histories, self._k)
        return self._of_known(
            items, lambda known: subject.ranker.full_ranks(self._users, known, hidden, subject.knobs, limit)
        )

    def sampled_ranks(self, cases: Cases) -> Ints:
        """Give the (knobs, targets) ranks among each user's targets and sampled negatives."""
        ranker, knobs = self._subject.ranker, self._subject.knobs
        return self._of_known(
            cases.targets,
            lambda known: ranker.sampled_ranks(self._users, known, cases.negatives, cases.has_negatives, knobs),
        )

    def _tops(self, k: int) -> list[Lists]:
        ranker, knobs, block = self._subject.ranker, self._subject.knobs, self._block
        if block.mixed:
            return ranker.mixed_tops(self._users, block.histories, self._k, knobs, k)
        return ranker.tops(self._users, block.hidden, k, knobs)

    def _of_known(self, items: Ragged, rank: Callable[[Ragged], Ints]) -> Ints:
        """Rank the items that the model knows. A cold one is a miss."""
        warm = items.values < self._block.known_items
        ranks = np.full((len(self._subject.knobs), len(warm)), UNRANKED)
        if warm.any():
            ranks[:, warm] = rank(items.keep(warm))
        return ranks


@dataclass(frozen=True)
class ListedAnswer:
    """The finished lists of one block of users, in the form of a ranker's at a single knob."""

    lists: list[Ragged]
    scored: ScoredAnswer | None

    def ranks(self, items: Ragged, limit: int | None) -> Ints:
        """Give the (1, items) places of each user's items in their list."""
        return ranks_in(self.lists[0], items)[None]


Answer = ScoredAnswer | ListedAnswer


def bestsellers(counts: Floats) -> Listed:
    """List the most popular items for each user, less their hidden ones."""
    values = torch.tensor(counts)
    order = values.argsort(descending=True, stable=True).numpy()
    return Listed(lambda block, k: Shared(len(block.rows), values, order).best(Excluded(block.hidden), k).items)
