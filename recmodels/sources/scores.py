"""The forms in which sources hold their scores, and the ways to combine those."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Ints, Ragged, best_first, offsets_of, spans
from tailwise.recmodels.sources.base import ALL, Excluded, Finder, Items, Rows, Scores, lists_of


class Matrix(Scores):
    """A score for every user and item."""

    dense = True

    def __init__(self, values: Tensor) -> None:
        super().__init__(values.shape[0], values.shape[1], values.device)
        self._values = values

    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        found = self._values[:, items][rows]
        return found.clone() if isinstance(items, slice) and isinstance(rows, slice) else found

    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        return self._values[rows].gather(1, items) if isinstance(rows, slice) else self._values[rows[:, None], items]


class Shared(Scores):
    """The same scores for every user."""

    def __init__(self, users: int, values: Tensor, order: Ints | None = None) -> None:
        """Take the items' ``order`` by falling score, if that is known. It spares a search, and settles ties."""
        super().__init__(users, len(values), values.device)
        self._values, self._order = values, order

    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        return self._values[items].repeat(self.users if isinstance(rows, slice) else len(rows), 1)

    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        return self._values[items]

    def best(self, excluded: Excluded, k: int, finder: Finder | None = None) -> Lists:
        if (order := self._order) is None:
            return super().best(excluded, k)
        values = self._values.cpu().numpy()
        if excluded.closed is not None:
            closed = excluded.closed.cpu().numpy()
            order = order[: k + excluded.own.lengths.max(initial=0) + np.count_nonzero(closed)]
            order = order[~closed[order]]
        lengths = np.minimum(excluded.own.lengths + k, len(order))
        left = Ragged(order[spans(np.zeros_like(lengths), lengths)], offsets_of(lengths)).without(excluded.own)
        left = left.keep((left.places < k) & np.isfinite(values[left.values]))
        return Lists(left, values[left.values])


class Sparse(Scores):
    """Scores of a few pairs, with a ``default`` for all others. The values of a pair that comes twice add up."""

    def __init__(self, users: int, size: int, rows: Tensor, items: Tensor, values: Tensor, default: float = 0) -> None:
        super().__init__(users, size, values.device)
        self._rows, self._items, self._values, self._default = rows, items, values, default

    @cached_property
    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        """The row, item and score of each distinct pair."""
        keys, values = self._by_key
        return keys[:-1] // self.size, keys[:-1] % self.size, values[:-1]

    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        owners, columns, values, width = self._rows, self._items, self._values, self.size
        if not isinstance(items, slice) or items != ALL:
            places, wanted = columns.new_full((width,), -1), torch.arange(width, device=self.device)[items]
            places[wanted], width = torch.arange(len(wanted), device=self.device), len(wanted)
            inside = places[columns] >= 0
            owners, columns, values = owners[inside], places[columns[inside]], values[inside]
        found = values.new_full((self.users * width,), self._default)
        found.scatter_reduce_(0, owners * width + columns, values, "sum", include_self=not self._default)
        return found.view(self.users, width)[rows]

    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        (keys, values), wanted = (
            self._by_key,
            torch.arange(self.users, device=self.device)[rows, None] * self.size + items,
        )
        at = torch.searchsorted(keys, wanted)
        return torch.where(keys[at] == wanted, values[at], self._default)

    def smooth(self, items: Tensor) -> Tensor:
        return self._values.new_zeros(self.users, len(items))

    def nominees(self, excluded: Excluded, n: int) -> list[Ragged]:
        rows, items, values = (each.cpu().numpy() for each in self.entries)
        ranked = Ragged(items[best_first(rows, values)], offsets_of(np.bincount(rows, minlength=self.users)))
        ranked = ranked.keep(ranked.places < n + excluded.own.lengths[ranked.rows]).without(excluded.own)
        return [ranked.keep(ranked.places < n)]

    @cached_property
    def _by_key(self) -> tuple[Tensor, Tensor]:
        """The distinct pairs in order, and their scores. One more, past the last, ends every search."""
        end = self._rows.new_tensor([self.users * self.size])
        keys, at = torch.cat((self._rows * self.size + self._items, end)).unique(return_inverse=True)
        return keys, self._values.new_zeros(len(keys)).index_add_(0, at[:-1], self._values)


class Scaled(Scores):
    """Other scores, less an amount for each item, and then times a positive factor for each user."""

    def __init__(self, inner: Scores, less: Tensor | None = None, factors: Tensor | None = None) -> None:
        super().__init__(inner.users, inner.size, inner.device)
        self.dense, self._inner, self._less, self._factors = inner.dense, inner, less, factors
        self.shortlists = inner.shortlists

    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        return self._scaled(self._inner.of(items, rows), items, rows)

    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        return self._scaled(self._inner.pairs(items, rows), items, rows)

    def ceiling(self, block: slice) -> Tensor | None:
        inner = self._inner.ceiling(block)
        return None if inner is None else self._scaled(inner, block, ALL)

    def smooth(self, items: Tensor) -> Tensor:
        return self._scaled(self._inner.smooth(items), items, ALL)

    def nominees(self, excluded: Excluded, n: int) -> list[Ragged]:
        return self._inner.nominees(excluded, n)

    def shortlist(self, excluded: Excluded, n: int) -> Ragged:
        return self._inner.shortlist(excluded, n)

    def best(self, excluded: Excluded, k: int, finder: Finder | None = None) -> Lists:
        """A user's factor cannot change their order, so an exact search applies it to the best items alone."""
        if self._factors is None or finder is not None:
            return super().best(excluded, k, finder)
        found = Scaled(self._inner, self._less).best(excluded, k)
        return Lists(found.items, found.scores * self._factors.cpu().numpy()[found.items.rows])

    def _scaled(self, scores: Tensor, items: Items, rows: Rows) -> Tensor:
        scores = scores if self._less is None else scores.sub_(self._less[items])
        return scores if self._factors is None else scores.mul_(self._factors[rows][:, None])


class Summed(Scores):
    """A weighted sum of scores."""

    def __init__(self, members: Sequence[tuple[float, Scores]]) -> None:
        first = members[0][1]
        super().__init__(first.users, first.size, first.device)
        self._members, self.dense = members, any(scores.dense for _, scores in members)
        self.shortlists = first.shortlists

    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        return self._sum(lambda scores: scores.of(items, rows))

    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        return self._sum(lambda scores: scores.pairs(items, rows))

    def smooth(self, items: Tensor) -> Tensor:
        return self._sum(lambda scores: scores.smooth(items))

    def nominees(self, excluded: Excluded, n: int) -> list[Ragged]:
        return [named for weight, scores in self._members if weight > 0 for named in scores.nominees(excluded, n)]

    def shortlist(self, excluded: Excluded, n: int) -> Ragged:
        return self._members[0][1].shortlist(excluded, n)

    def _sum(self, part: Callable[[Scores], Tensor]) -> Tensor:
        (weight, first), *others = self._members
        total = part(first).mul_(weight)
        for weight, scores in others:
            total.add_(part(scores), alpha=weight)
        return total


class WithNewItems(Scores):
    """Some scores, followed by the (users, n) scores of further items."""

    def __init__(self, first: Scores, further: Tensor) -> None:
        super().__init__(first.users, first.size + further.shape[1], first.device)
        self.dense, self._first, self._further = first.dense, first, further
        self.shortlists = first.shortlists

    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        known, numbers = self._first.size, torch.arange(self.size, device=self.device)[items]
        further = self._further[:, numbers[numbers >= known] - known][rows]
        if len(first := numbers[numbers < known]) == 0:
            return further
        own = slice(int(first[0]), int(first[-1]) + 1) if isinstance(items, slice) else first
        return torch.cat((self._first.of(own, rows), further), 1)  # as items are asked for in their order

    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        known = self._first.size
        further = Matrix(self._further).pairs((items - known).clamp(min=0), rows)
        return torch.where(items < known, self._first.pairs(items.clamp(max=known - 1), rows), further)

    def smooth(self, items: Tensor) -> Tensor:
        return self._first.smooth(items)

    def nominees(self, excluded: Excluded, n: int) -> list[Ragged]:
        return [*self._first.nominees(excluded, n), self._best_further(excluded, n)]

    def shortlist(self, excluded: Excluded, n: int) -> Ragged:
        return self._first.shortlist(excluded, n).joined(self._best_further(excluded, n))

    def _best_further(self, excluded: Excluded, n: int) -> Ragged:
        block = slice(self._first.size, self.size)
        scores, columns = largest(excluded.masked(self._further.clone(), block), n)
        return lists_of(scores, columns + block.start).items
