"""The bestseller list, beside which every result stands."""

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ragged, offsets_of, spans
from tailwise.recmodels.evaluation.cases import UserBlock


class Bestsellers:
    """The most popular items, listed for each user."""

    def __init__(self, counts: Floats) -> None:
        self._order = np.argsort(-counts, kind="stable")

    def lists(self, block: UserBlock, k: int) -> Ragged:
        """List the ``k`` most popular items for each user, less their hidden ones."""
        hidden = block.hidden
        lengths = np.minimum(hidden.lengths + k, len(self._order))
        left = Ragged(self._order[spans(np.zeros_like(lengths), lengths)], offsets_of(lengths)).without(hidden)
        return left.keep(left.places < k)
