"""The filter: what may not be shown, to anyone, to some users, or twice in one list."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.recmodels.data.attributes import Attributes, indices_in
from tailwise.recmodels.data.query import Query
from tailwise.recmodels.data.ragged import Bools, Ints, Ragged, offsets_of, paired
from tailwise.recmodels.policy.stock import in_stock
from tailwise.recmodels.settings.rules import RuleSettings


@dataclass(frozen=True)
class Quotas:
    """Groups of items, of which one list may hold only so many."""

    groups: Ragged
    """Of each item."""
    most: Ints
    """For each group."""

    @cached_property
    def members(self) -> Ragged:
        """The items of each group."""
        sizes = np.bincount(self.groups.values, minlength=len(self.most))
        return Ragged(self.groups.rows[np.argsort(self.groups.values, kind="stable")], offsets_of(sizes))


class Filter:
    """Applies the rules to the items that can be listed, of which it is given the attributes in their order."""

    def __init__(self, settings: RuleSettings, items: Attributes, blocked: Bools | None = None) -> None:
        for name, key in settings.columns.items():
            if name not in items.columns and (key != "available" or settings.available not in items.columns):
                known = f"has only {', '.join(items.columns)}" if items.columns else "is missing; add one with --items"
                raise ValueError(f"rules.{key} names the column {name!r}, but the catalogue {known}")
        self._size, columns = len(items), items.columns
        self._closed = np.zeros(self._size, dtype=bool) if blocked is None else blocked
        if settings.available:
            self._closed = self._closed | ~in_stock(items, settings.available)
        self._repeatable: Bools | None = None
        if settings.repeats:
            self._repeatable = np.any([columns[name].holds(own) for name, own in settings.repeats.items()], axis=0)
        self._audiences = [(theirs, *columns[name].coded()) for name, theirs in settings.visible.items()]
        self._columns, self._most_per = columns, settings.most_per
        self._quotas: dict[tuple[tuple[str, int], ...], Quotas | None] = {}

    def quotas(self, query: Query) -> Quotas | None:
        """Give the groups of which each of the query's lists may hold only so many, if there are any."""
        return self.quotas_under(query.most_per)

    def quotas_under(self, most_per: Mapping[str, int] | None) -> Quotas | None:
        """Give the same for a ``most_per`` that stands in for the rule, or with None for the rule's own."""
        if (key := tuple((self._most_per if most_per is None else most_per).items())) not in self._quotas:
            self._quotas[key] = self._quotas_of(key)
        return self._quotas[key]

    def closed(self, excluded: Bools | None) -> Bools:
        """Mark the items that no list may hold: the unavailable, the blocked, and those that a query excludes."""
        return self._closed if excluded is None else self._closed | excluded

    def seen(self, query: Query) -> Ragged:
        """Give the items that each user must not get again. In a mixed list, the retriever lets a few back in."""
        seen = query.histories if query.exclude_seen else query.histories.tail(0)
        if self._repeatable is not None and query.exclude_seen != "mostly":
            seen = query.histories.keep(~self._repeatable[query.histories.values])
        return seen if query.disliked is None or not len(query.disliked.values) else seen.joined(query.disliked)

    def repeatable(self, query: Query) -> Ragged:
        """Give the events whose items a mixed list may repeat."""
        own = query.histories if query.disliked is None else query.histories.without(query.disliked)
        return own if self._repeatable is None else own.keep(self._repeatable[own.values])

    def audiences(self, query: Query) -> list[tuple[Ints, Bools]]:
        """Divide users into groups that may see the same. Give each one's rows, and the items that it may not see."""
        users, closed = query.attributes, self.closed(query.excluded)
        if not self._audiences:
            return [(np.arange(len(users)), closed)]
        values: list[list[list[str]]] = [
            users.columns[name].lists.to_pylist() if name in users.columns else [[]] * len(users)
            for name, _, _ in self._audiences
        ]
        groups: dict[tuple[tuple[str, ...], ...], list[int]] = {}
        for row, own in enumerate(zip(*values, strict=True)):
            groups.setdefault(tuple(map(tuple, own)), []).append(row)
        return [(np.array(rows), closed | self._unseen(own)) for own, rows in groups.items()]

    def breaches(self, query: Query, lists: Ragged) -> int:
        """Count the slots of finished lists that hold a closed item, an item twice, or too many of one group."""
        found = len(lists.values) - len(lists.distinct().values)
        found += sum(int(closed[lists.take(rows).values].sum()) for rows, closed in self.audiences(query))
        if (quotas := self.quotas(query)) is not None:
            groups = quotas.groups.take(lists.values)
            pairs, counts = np.unique(paired(lists.rows[groups.rows], groups.values), return_counts=True)
            found += int(np.maximum(counts - quotas.most[pairs & 0xFFFFFFFF], 0).sum())
        return found

    def _quotas_of(self, most_per: tuple[tuple[str, int], ...]) -> Quotas | None:
        found: Quotas | None = None
        for name, most in most_per:
            codes, texts = self._columns[name].coded()
            own = Quotas(codes, np.full(len(texts), most))
            if found is not None:
                shifted = Ragged(codes.values + len(found.most), codes.offsets)
                own = Quotas(found.groups.joined(shifted), np.append(found.most, own.most))
            found = own
        return found

    def _unseen(self, values: tuple[tuple[str, ...], ...]) -> Bools:
        unseen = np.zeros(self._size, dtype=bool)
        for own, (_, codes, texts) in zip(values, self._audiences, strict=True):
            theirs = indices_in(pc.utf8_lower(texts), pc.utf8_lower(pa.array(own, pa.string()))) >= 0
            unseen |= (codes.lengths > 0) & (codes.count(theirs[codes.values]) == 0)
        return unseen
