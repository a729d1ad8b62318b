"""What every source offers: the scores of a block of users, from which their best items are retrieved."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged

Items = slice | Tensor
Rows = slice | Tensor
ALL = slice(None)

ITEM_BLOCK = 1 << 15
_PAIRS = 1 << 15
"""Scored at once."""
_PRUNED_SHARE = 8
"""Pairs are scored one by one for at most this fraction of a block, being dearer than a whole block's."""


class Source(nn.Module, ABC):
    """Scores the ``size`` items of a model for any users. To add one, see CONTRIBUTING.md."""

    costs: Tensor
    """(items,) what a knob of 1 takes off each score. It is 0 for a source with no knob of its own."""
    searched_at_once = 32
    """Blocks of users whose lazy scores fit in memory. An index meets each of its cells once for all of them."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("costs", torch.zeros(size), persistent=False)

    def observe(self, shards: Shards) -> None:
        """Learn from the training events."""

    @abstractmethod
    def scores(self, users: Tensor, histories: Ragged, lazy: bool = False) -> "Scores":
        """Score users after their whole histories. An unknown user is -1.

        With ``lazy``, few items will be asked for, so a source that can should not work out every item's score.
        """

    def selling_now(self) -> Tensor | None:
        """Give the logarithm of how well each item sells now, if the source keeps track of that."""
        return None

    def last_time(self) -> float:
        """Give the Unix time of the last event that it has learned from, if it knows that."""
        return np.inf

    def item_vectors(self) -> dict[str, Tensor]:
        """Give the tables that meet users' vectors, by name. Empty for a source that has none."""
        return {}

    def similarities(self, items: Tensor) -> Tensor | None:
        """Give (items, catalogue) weights between items, if the source learns those in place of vectors."""
        return None


@dataclass(frozen=True)
class Excluded:
    """The items that the lists of a block of users may not hold."""

    own: Ragged
    """Each user's."""
    closed: Tensor | None = None
    """Marks those of all the users."""

    def take(self, rows: Tensor) -> "Excluded":
        return Excluded(self.own.take(rows.cpu().numpy()), self.closed)

    def among(self, items: Ints) -> "Excluded":
        """Give the same for a catalogue of only these items, which are in rising order, on the CPU."""
        places = np.searchsorted(items, self.own.values)
        own = Ragged(places, self.own.offsets).keep(items.take(places, mode="clip") == self.own.values)
        return Excluded(own, None if self.closed is None else self.closed.cpu()[items])

    def masked(self, scores: Tensor, block: slice) -> Tensor:
        """Put -inf at these items, in the (users, block) scores themselves."""
        inside = (self.own.values >= block.start) & (self.own.values < block.stop)
        at = self.own.rows[inside], self.own.values[inside] - block.start
        scores[tuple(torch.as_tensor(each, device=scores.device) for each in at)] = -torch.inf
        return scores if self.closed is None else scores.masked_fill_(self.closed[block], -torch.inf)


class Finder(Protocol):
    """Retrieves nearly the best items without scoring all, as an index does."""

    def best(self, scores: "Scores", excluded: Excluded, k: int) -> Lists:
        """Give up to ``k`` items for each user, with their exact scores."""

    def at(self, prices: Floats) -> "Finder":
        """Give the finder for scores from which these prices have been taken."""


class Scores(ABC):
    """The (users, items) scores of one block of users. They are worked out for the items that are asked for."""

    dense = False
    """Whether every score has been worked out already, so that an index would save nothing."""
    shortlists = False
    """Whether lists come from a ``shortlist``, as every item's score would cost far more."""
    gates: Tensor | None = None
    """(users,) positive factors, which apply after the knob. None stands for 1."""

    def __init__(self, users: int, size: int, device: torch.device) -> None:
        self.users, self.size, self.device = users, size, device

    @abstractmethod
    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        """Give the (rows, items) scores of the same items for all, in a tensor that the caller may change."""

    @abstractmethod
    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        """Likewise for (rows, n) items, which are each row's own."""

    def ceiling(self, block: slice) -> Tensor | None:
        """Give an upper bound of ``of(block)``, if there is one that is much cheaper."""
        return None

    def smooth(self, items: Tensor) -> Tensor:
        """Give the part of ``of(items)`` that an index can follow, as it varies smoothly with a user's taste."""
        return self.of(items)

    def nominees(self, excluded: Excluded, n: int) -> list[Ragged]:
        """Name each user's best ``n`` items by each of the other parts, which no index would find."""
        return []

    def shortlist(self, excluded: Excluded, n: int) -> Ragged:
        """Name the distinct items among which each user's best ``n`` are sought, where the source ``shortlists``."""
        raise NotImplementedError

    @torch.no_grad()
    def at(self, items: Ragged) -> Floats:
        """Give the score of each of ``items.values``."""
        rows, values = (self.tensor(each).split(_PAIRS) for each in (items.rows, items.values))
        found = [self.pairs(own[:, None], some)[:, 0] for some, own in zip(rows, values, strict=True)]
        return np.asarray(torch.cat(found).cpu(), dtype=float)

    def best(self, excluded: Excluded, k: int, finder: Finder | None = None) -> Lists:
        """Retrieve each user's ``k`` best items: of their shortlist, by a finder, or exactly in bounded memory."""
        if self.shortlists:
            return best_of(items := self.shortlist(excluded, k), self.at(items), k)
        if finder is not None:
            return finder.best(self, excluded, k)
        best = BestSoFar(k)
        for block in item_blocks(self.size):
            best.add(block, *self._best_in(block, excluded, k))
        return best.lists()

    def tensor(self, array: Ints) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def _best_in(self, block: slice, excluded: Excluded, k: int) -> tuple[Tensor, Tensor]:
        """Under a ceiling, only the items of highest ceiling are scored, until no other could come in."""
        width = block.stop - block.start
        ceilings = self.ceiling(block) if width >= _PRUNED_SHARE * 4 * k else None
        if ceilings is None:
            return largest(excluded.masked(self.of(block), block), k)
        excluded.masked(ceilings, block)
        best, columns = ceilings.new_empty((self.users, k)), ceilings.new_empty((self.users, k), dtype=torch.int64)
        unsure, tried = torch.arange(self.users, device=self.device), 4 * k
        while len(unsure) and _PRUNED_SHARE * tried <= width:
            bounds, hopefuls = largest(ceilings if len(unsure) == self.users else ceilings[unsure], tried)
            found = self.pairs(hopefuls + block.start, unsure).masked_fill_(bounds.isinf(), -torch.inf).topk(k)
            best[unsure], columns[unsure] = found.values, hopefuls.gather(1, found.indices)
            unsure, tried = unsure[found.values[:, -1] < bounds[:, -1]], 4 * tried
        if len(unsure):
            best[unsure], columns[unsure] = largest(excluded.take(unsure).masked(self.of(block, unsure), block), k)
        return best, columns


class BestSoFar:
    """Each user's ``k`` best items of the blocks of the catalogue that have been scored."""

    def __init__(self, k: int) -> None:
        self._k = k
        self._scores: list[Tensor] = []
        self._items: list[Tensor] = []

    def add(self, block: slice, scores: Tensor, columns: Tensor) -> None:
        best, order = largest(torch.cat((*self._scores, scores), 1), self._k)
        self._scores, self._items = [best], [torch.cat((*self._items, columns + block.start), 1).gather(1, order)]

    def lists(self) -> Lists:
        return lists_of(self._scores[0], self._items[0])


def lists_of(scores: Tensor, items: Tensor) -> Lists:
    """Make lists of (users, k) scores and items, without those at -inf."""
    real = scores.isfinite().cpu().numpy().ravel()
    lists = Ragged(items.cpu().numpy().ravel(), np.arange(len(items) + 1) * items.shape[1])
    return Lists(lists.keep(real), scores.cpu().numpy().ravel()[real])


def padded(items: Ragged, scores: Floats) -> tuple[Tensor, Tensor]:
    """Lay each user's items and their scores out as (users, n). The scores are -inf where a user has fewer."""
    shape, at = (len(items), int(items.lengths.max(initial=1))), (items.rows, items.places)
    listed, values = np.zeros(shape, dtype=np.int64), np.full(shape, -np.inf, dtype=np.float32)
    listed[at], values[at] = items.values, scores
    return torch.from_numpy(listed), torch.from_numpy(values)


def best_of(items: Ragged, scores: Floats, k: int) -> Lists:
    """Make lists of the ``k`` best of each user's scored items."""
    listed, values = padded(items, scores)
    best, columns = values.topk(min(k, values.shape[1]))
    return lists_of(best, listed.gather(1, columns))


def item_blocks(size: int, first: int | None = None) -> Iterator[slice]:
    """Cut the catalogue into blocks, which may grow from a smaller ``first`` one."""
    start, width = 0, min(first or ITEM_BLOCK, ITEM_BLOCK)
    while start < size:
        yield slice(start, min(start + width, size))
        start, width = start + width, min(2 * width, ITEM_BLOCK)


def finite(tensor: Tensor) -> Tensor:
    """Refuse NaN, which compares false with everything and so would rank every target first."""
    if not torch.compiler.is_exporting() and not tensor.sum().isfinite():
        raise NotFiniteError("the model's vectors are not finite")
    return tensor
