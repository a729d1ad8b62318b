"""Floors and caps on exposure, and the prices that lead lists towards them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, offsets_of

ROUNDS = 30
"""Of price changes, from one set of candidates."""
_FIRST_STEP, _LEAST_STEP, _LARGEST_STEP, _GROWTH, _SHRINKAGE = 0.1, 0.002, 1.0, 1.4, 0.5


@dataclass(frozen=True)
class Limits:
    """Floors and caps, each on the slots of a set of items. The first are those of the single items, in order."""

    of_item: Ragged
    """The limits that count each item."""
    floors: Floats
    caps: Floats

    @classmethod
    def per_item(cls, floors: Floats, caps: Floats) -> "Limits":
        return cls(Ragged(np.arange(len(floors)), np.arange(len(floors) + 1)), floors, caps)

    def with_groups(self, groups: Ragged, floors: Sequence[float], caps: Sequence[float]) -> "Limits":
        """Add limits. ``groups`` says for each item which of them count it."""
        of_item = self.of_item.joined(Ragged(groups.values + len(self.floors), groups.offsets))
        return Limits(of_item, np.append(self.floors, floors), np.append(self.caps, caps))

    def counts(self, exposure: Ints) -> Floats:
        """Add up the items' slots for each limit."""
        return np.asarray(np.bincount(self.of_item.values, exposure[self.of_item.rows], len(self.floors)), float)

    def misses(self, exposure: Ints) -> Floats:
        """Give each limit's slots over its cap, or as a negative number, under its floor."""
        counts = self.counts(exposure)
        return np.asarray(counts - np.clip(counts, self.floors, np.maximum(self.caps, self.floors)))


def one_group(members: Bools) -> Ragged:
    return Ragged(np.zeros(np.count_nonzero(members), dtype=np.int64), offsets_of(members.astype(np.int64)))


class Prices:
    """The dual of the allocation: a limit's price rises while it is over its cap, and falls while under its floor.

    Each has a step of its own, which grows while its direction holds and shrinks when that turns.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits, self._prices = limits, np.zeros(len(limits.floors))
        self.restart(np.inf)

    def restart(self, reach: float) -> None:
        """Begin again with small steps. No price may grow by more than ``reach`` from here."""
        self._steps, self._last = np.full(len(self._prices), _FIRST_STEP), np.zeros(len(self._prices))
        self._most = np.abs(self._prices) + reach

    @property
    def strained(self) -> bool:
        """Whether a price has grown as far as it may."""
        return bool((np.abs(self._prices) >= self._most).any())

    def relax(self, exposure: Ints) -> bool:
        """Shrink each price that does more than its limit needs, as one can tip many like lists. False if none did."""
        counts, sizes = self._limits.counts(exposure), np.abs(self._prices)
        too_much = np.where(self._prices < 0, counts > self._limits.floors, counts < self._limits.caps) & (sizes > 0)
        self._steps = np.where(too_much, np.maximum(2 * self._steps, _LEAST_STEP), self._steps)
        self._prices = np.sign(self._prices) * np.maximum(sizes - too_much * self._steps, 0)
        return bool(too_much.any())

    @property
    def of_items(self) -> Floats:
        own = self._limits.of_item
        return np.asarray(np.bincount(own.rows, self._prices[own.values], len(own)), float)

    def adjust(self, exposure: Ints) -> bool:
        """Take a step, given the slots that these prices led to. False if no price had to move."""
        limits, prices = self._limits, self._prices
        counts = limits.counts(exposure)
        # A price stands only while its limit binds.
        low = np.where(prices > 0, limits.caps, limits.floors)
        high = np.where(prices < 0, limits.floors, limits.caps)
        direction = (counts > high).astype(float) - (counts < low)
        turn = direction * self._last
        self._steps = np.minimum(self._steps * np.select([turn > 0, turn < 0], [_GROWTH, _SHRINKAGE], 1), _LARGEST_STEP)
        moved = np.clip(prices + direction * self._steps, -self._most, self._most)
        self._prices, self._last = np.where(moved * prices < 0, 0, moved), np.where(turn < 0, 0, direction)
        return bool(direction.any())
