"""Business rules, as marks and groups over a list of items."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.recmodels.data.attributes import Attributes, indices_in
from tailwise.recmodels.data.features import as_numbers
from tailwise.recmodels.data.ragged import Bools, Ints, Ragged
from tailwise.recmodels.settings.rules import RuleSettings

_YES = ("true", "t", "yes", "y", "available", "in stock", "in_stock", "instock")


@dataclass(frozen=True)
class Quotas:
    """Groups of items, of which one list may hold only so many."""

    groups: Ragged
    """Of each item."""
    most: Ints
    """For each group."""


class Rules:
    """``items`` are the attributes of the items that can be listed, in their order."""

    def __init__(self, settings: RuleSettings, items: Attributes) -> None:
        for name, key in settings.columns.items():
            if name not in items.columns:
                known = f"has only {', '.join(items.columns)}" if items.columns else "is missing; add one with --items"
                raise ValueError(f"rules.{key} names the column {name!r}, but the catalogue {known}")
        self._size, columns = len(items), items.columns
        self.unavailable = np.zeros(self._size, dtype=bool)
        if settings.available:
            codes, texts = columns[settings.available].coded()
            self.unavailable = codes.count((as_numbers(texts) > 0)[codes.values]) == 0
            self.unavailable &= ~columns[settings.available].holds(_YES)
        self._repeatable: Bools | None = None
        if settings.repeats:
            self._repeatable = np.any([columns[name].holds(own) for name, own in settings.repeats.items()], axis=0)
        self._audiences = [(theirs, *columns[name].coded()) for name, theirs in settings.visible.items()]
        self.quotas: Quotas | None = None
        for name, most in settings.most_per.items():
            codes, texts = columns[name].coded()
            own = Quotas(codes, np.full(len(texts), most))
            if self.quotas is not None:
                shifted = Ragged(codes.values + len(self.quotas.most), codes.offsets)
                own = Quotas(self.quotas.groups.joined(shifted), np.append(self.quotas.most, own.most))
            self.quotas = own

    def hidden(self, histories: Ragged, exclude_seen: bool) -> Ragged:
        """Give the items that each user must not get again."""
        if self._repeatable is not None:
            return histories.keep(~self._repeatable[histories.values])
        return histories if exclude_seen else histories.tail(0)

    def audiences(self, users: Attributes) -> list[tuple[Ints, Bools]]:
        """Divide users into groups that may see the same. Give each one's rows, and the items that it may not see."""
        if not self._audiences:
            return [(np.arange(len(users)), np.zeros(self._size, dtype=bool))]
        values: list[list[list[str]]] = [
            users.columns[name].lists.to_pylist() if name in users.columns else [[]] * len(users)
            for name, _, _ in self._audiences
        ]
        groups: dict[tuple[tuple[str, ...], ...], list[int]] = {}
        for row, own in enumerate(zip(*values, strict=True)):
            groups.setdefault(tuple(map(tuple, own)), []).append(row)
        return [(np.array(rows), self._unseen(own)) for own, rows in groups.items()]

    def _unseen(self, values: tuple[tuple[str, ...], ...]) -> Bools:
        unseen = np.zeros(self._size, dtype=bool)
        for own, (_, codes, texts) in zip(values, self._audiences, strict=True):
            theirs = indices_in(pc.utf8_lower(texts), pc.utf8_lower(pa.array(own, pa.string()))) >= 0
            unseen |= (codes.lengths > 0) & (codes.count(theirs[codes.values]) == 0)
        return unseen
