"""Lists of items for users, with their scores."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tailwise.recmodels.data.ragged import Ragged


@dataclass(frozen=True)
class Lists:
    """A ranked list of items for each of some users, with the items' scores."""

    items: Ragged
    """Best first. A list is short when its user has fewer candidates."""
    scores: NDArray[np.float32]
    """The score of each of ``items.values``."""
