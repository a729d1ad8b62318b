"""Lists of items for users, with their scores."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.recmodels.data.ragged import Floats, Ragged


@dataclass(frozen=True)
class Lists:
    """A ranked list of items for each of some users. The arrays go with ``items.values``."""

    items: Ragged
    """Best first. A list is short when its user has fewer candidates."""
    scores: NDArray[np.float32]
    """NaN for an item that was drawn at random."""
    probabilities: Floats | None = None
    """Of a drawn item, that its slot was given to chance and then drew it; of the others, that theirs was not."""

    def table(self, owner: str, owners: pa.Array, listed: str, item_ids: pa.Array, chances: bool = False) -> pa.Table:
        """Give a row for each slot, in ids. With ``chances``, it says whether it was explored, and its probability."""
        items, explored = self.items, np.isnan(self.scores)
        columns = {owner: owners.take(items.rows), "rank": items.places + 1, listed: item_ids.take(items.values)}
        columns["score"] = pa.array(self.scores.astype(float), mask=explored)
        if chances:
            probabilities = np.ones(len(explored)) if self.probabilities is None else self.probabilities
            columns |= {"explored": explored, "probability": probabilities}
        return pa.table(columns)
