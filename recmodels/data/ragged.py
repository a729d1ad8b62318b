"""Rows of different lengths, held as values and offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
BESIDE = ("times", "worth", "baskets")
"""The arrays of a ``Ragged`` that can go beside its values."""


def paired(rows: Ints, values: Ints) -> Ints:
    """Pack rows and values into one number each, which sorts by the row and then by the value."""
    return rows << 32 | values


def best_first(rows: Ints, scores: Floats) -> Ints:
    """Give the order by row, and in each row by falling finite score. One sort is much faster than ``lexsort``."""
    return np.argsort(rows * (float(np.ptp(scores)) + 1) - scores, kind="stable") if len(rows) else rows


def offsets_of(lengths: Ints) -> Ints:
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The ranges ``start .. start + length``, one after another."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


@dataclass(frozen=True)
class Ragged:
    """Row ``r`` is ``values[offsets[r]:offsets[r + 1]]``. Values are not negative."""

    values: Ints
    offsets: Ints
    times: Ints | None = None
    """The Unix time of each value, where known. ``concat``, ``take``, ``tail`` and ``keep`` carry them along."""
    worth: Floats | None = None
    """Likewise how much each event counts, where events differ in that."""
    baskets: Ints | None = None
    """Likewise a number for each event's order, or 0, where the log names orders."""

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]]) -> "Ragged":
        values = np.array([value for row in rows for value in row], dtype=np.int64)
        return cls(values, offsets_of(np.array([len(row) for row in rows], dtype=np.int64)))

    @classmethod
    def of_pairs(cls, keys: Ints, rows: int) -> "Ragged":
        """Make so many rows of rising keys from ``paired``."""
        return cls(keys & 0xFFFFFFFF, offsets_of(np.bincount(keys >> 32, minlength=rows)))

    @classmethod
    def tiled(cls, values: Ints, rows: int) -> "Ragged":
        """Make so many rows that all hold these values."""
        return cls(np.tile(values, rows), len(values) * np.arange(rows + 1))

    @classmethod
    def concat(cls, parts: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([part.lengths for part in parts])
        values = np.concatenate([part.values for part in parts])

        def beside(name: str) -> NDArray[Any] | None:
            arrays = [own for part in parts if (own := getattr(part, name)) is not None]
            return np.concatenate(arrays) if arrays and sum(map(len, arrays)) == len(values) else None

        return cls(values, offsets_of(lengths), *map(beside, BESIDE))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @cached_property
    def rows(self) -> Ints:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def places(self) -> Ints:
        """Each value's place in its row, from 0."""
        return np.arange(len(self.values)) - self.offsets[self.rows]

    @property
    def ages(self) -> Ints:
        """Each value's place from the end of its row: 0 for the newest."""
        return self.lengths[self.rows] - 1 - self.places

    def take(self, rows: Ints) -> "Ragged":
        return self._slices(self.offsets[rows], self.lengths[rows])

    def tail(self, most: int) -> "Ragged":
        """The last ``most`` values of each row."""
        lengths = np.minimum(self.lengths, most)
        return self._slices(self.offsets[1:] - lengths, lengths)

    def keep(self, mask: Bools) -> "Ragged":
        """The same rows with only the values that ``mask`` marks."""
        return self.gather(mask, offsets_of(mask.astype(np.int64))[self.offsets])

    def renumbered(self, numbers: Ints) -> "Ragged":
        """Put ``numbers[value]`` in each value's place, and drop it where that is -1."""
        return replace(self, values=numbers[self.values]).keep(numbers[self.values] >= 0)

    def gather(self, index: Ints | Bools, offsets: Ints) -> "Ragged":
        """The values at ``index``, with all that goes beside them, in new rows."""
        beside: list[Any] = [None if own is None else own[index] for own in (self.times, self.worth, self.baskets)]
        return Ragged(self.values[index], offsets, *beside)

    def best(self, scores: Floats, n: int) -> Bools:
        """Mark the ``n`` values of each row that have the highest scores."""
        found = np.zeros(len(self.values), dtype=bool)
        found[best_first(self.rows, scores)[self.places < n]] = True
        return found

    def count(self, mask: Bools) -> Ints:
        """How many values of each row the mask marks."""
        return np.bincount(self.rows[mask], minlength=len(self))

    def joined(self, other: "Ragged") -> "Ragged":
        """Follow each row by the same row of ``other``."""
        values = np.insert(self.values, self.offsets[other.rows + 1], other.values)
        return Ragged(values, self.offsets + other.offsets)

    def distinct(self) -> "Ragged":
        """Sort each row, and drop its repeats."""
        keys = np.sort(self.pairs)
        return Ragged(keys & 0xFFFFFFFF, self.offsets).keep(np.diff(keys, prepend=-1) > 0)

    def without(self, other: "Ragged") -> "Ragged":
        """Drop from each row the values in the same row of ``other``."""
        theirs, ours = np.sort(np.append(other.pairs, -1)), self.pairs  # several times as fast as np.isin
        return self.keep(theirs[np.searchsorted(theirs, ours, side="right") - 1] != ours)

    @property
    def pairs(self) -> Ints:
        """Each value with its row, as by ``paired``."""
        return paired(self.rows, self.values)

    def _slices(self, starts: Ints, lengths: Ints) -> "Ragged":
        return self.gather(spans(starts, lengths), offsets_of(lengths))
