"""Uniform draws from the items outside a user's own, in one step: no rejection loop that might never end."""

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ints, Ragged


class Outside:
    """For each row, the catalogue less that row's items."""

    def __init__(self, owned: Ragged, items: int) -> None:
        owned = owned.distinct()
        self.sizes = items - owned.lengths
        self._items = items
        self._offsets = owned.offsets
        # An owned item less its place is the number of free items before it.
        self._free_before = owned.rows << 32 | (owned.values - owned.places)

    def draw(self, rows: Ints, uniform: Floats) -> Ints:
        """Turn numbers in [0, 1), shaped (rows, n), into items. A row with ``sizes`` 0 gets one of its own."""
        rows = rows[:, None]
        nth = (uniform * self.sizes[rows]).astype(np.int64)
        skipped = np.searchsorted(self._free_before, rows << 32 | nth, side="right") - self._offsets[rows]
        drawn: Ints = np.minimum(nth + skipped, self._items - 1)
        return drawn


def fixed_uniform(keys: Ints, stream: int, n: int) -> Floats:
    """``n`` numbers in [0, 1) per key that depend on nothing but the key and the stream (SplitMix64)."""
    counter = keys.astype(np.uint64)[:, None] << 24 | np.arange(n, dtype=np.uint64) << 2 | stream
    z = (counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return ((z ^ z >> 31) >> 11).astype(np.float64) / 2**53
