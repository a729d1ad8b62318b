"""The bestseller list, beside which every result stands."""

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ragged, offsets_of, spans


class Bestsellers:
    def __init__(self, counts: Floats) -> None:
        self._order = np.argsort(-counts, kind="stable")

    def lists(self, hidden: Ragged, k: int) -> Ragged:
        """List each user's ``k`` most popular items, less their ``hidden`` ones."""
        lengths = np.minimum(hidden.lengths + k, len(self._order))
        left = Ragged(self._order[spans(np.zeros_like(lengths), lengths)], offsets_of(lengths)).without(hidden)
        return left.keep(left.places < k)
