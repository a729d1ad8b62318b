"""Uniform draws from the items outside a user's own, with no rejection loop that might never end."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, paired

_WORTH_A_TRY = 64
"""From so many draws of a row's own items, a second try is faster than a search for each."""


class UnseenItems:
    """For each row, the catalogue less that row's items. Methods take (rows,) and arrays shaped (rows, n)."""

    def __init__(self, owned: Ragged, items: int) -> None:
        self._owned, self._items = owned.distinct(), items
        self.sizes = items - self._owned.lengths
        self._keys = self._owned.pairs
        self._free_before = self._keys - self._owned.places  # an owned item less its place: the free items before it

    def nth(self, rows: Ints, nth: Ints) -> Ints:
        """The free items at these places, from 0. A row with ``sizes`` 0 gets one of its own."""
        rows = rows[:, None]
        skipped = np.searchsorted(self._free_before, paired(rows, nth), side="right") - self._owned.offsets[rows]
        found: Ints = np.minimum(nth + skipped, self._items - 1)
        return found

    def free_below(self, rows: Ints, items: Ints) -> Ints:
        """How many free items come before each of these."""
        rows = rows[:, None]
        return items - (np.searchsorted(self._keys, paired(rows, items)) - self._owned.offsets[rows])

    def draw(self, rows: Ints, uniform: Floats) -> Ints:
        """Turn numbers in [0, 1) into items."""
        return self.nth(rows, (uniform * self.sizes[rows, None]).astype(np.int64))

    def sample(self, rows: Ints, n: int, rng: np.random.Generator) -> Ints:
        """Do as ``draw`` with fresh numbers, but faster: a first try stands unless it is one of the row's own."""
        drawn = rng.integers(self._items, size=(len(rows), n))
        owned = self._owns(np.repeat(rows, n), drawn.ravel())
        if len(owned) > _WORTH_A_TRY:
            drawn.ravel()[owned] = again = rng.integers(self._items, size=len(owned))
            owned = owned[self._owns(rows[owned // n], again)]
        drawn.ravel()[owned] = self.draw(rows[owned // n], rng.random((len(owned), 1)))[:, 0]
        return drawn

    def _owns(self, rows: Ints, items: Ints) -> Ints:
        """Find the places at which a row has its item."""
        places = self._place(rows, items)
        suspect = np.flatnonzero(self._bits[places >> 3] >> (places & 7).astype(np.uint8) & 1)
        if len(self._owned) * (self._items | 1) <= self._bit_mask:  # then each pair has a bit of its own
            return suspect
        keys = paired(rows[suspect], items[suspect])
        found: Ints = suspect[self._keys.take(np.searchsorted(self._keys, keys), mode="clip") == keys]
        return found

    @cached_property
    def _bits(self) -> NDArray[np.uint8]:
        """Set for every owned pair, and so by chance for a few others."""
        bits = np.zeros(self._bit_mask + 1, dtype=bool)
        bits[self._place(self._owned.rows, self._owned.values)] = True
        return np.packbits(bits, bitorder="little")

    @cached_property
    def _bit_mask(self) -> int:
        pairs, least = len(self._owned) * (self._items | 1), 16 << len(self._keys).bit_length()
        return (1 << pairs.bit_length() if pairs < 2 * least else least) - 1

    def _place(self, rows: Ints, items: Ints) -> Ints:
        places: Ints = (rows * (self._items | 1) + items) & self._bit_mask
        return places


def fixed_uniform(keys: Ints, stream: int, n: int) -> Floats:
    """Draw ``n`` numbers in [0, 1) per key that depend on nothing but the key and the stream (SplitMix64)."""
    counter = keys.astype(np.uint64)[:, None] << 24 | np.arange(n, dtype=np.uint64) << 2 | stream
    z = (counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return ((z ^ z >> 31) >> 11).astype(np.float64) / 2**53
