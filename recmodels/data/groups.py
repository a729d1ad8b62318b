"""Items by popularity: the head, the middle and the tail, and how unevenly they share a total."""

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ints

GROUPS = ("head", "mid", "tail")


def popularity_groups(counts: Floats, head_share: float, tail_share: float) -> Ints:
    """Give each item's index in ``GROUPS``. Items of equal count share a group."""
    values, which, items = np.unique(counts, return_inverse=True, return_counts=True)
    return count_groups(values, items, head_share, tail_share)[which]


def count_groups(values: Floats | Ints, items: Ints, head_share: float, tail_share: float) -> Ints:
    """Likewise for each distinct count, rising, where ``items[i]`` have the count ``values[i]``."""
    up_to = np.cumsum(values * items)  # events of the items with at most this count
    above = up_to[-1] - up_to
    groups: Ints = np.select([above < head_share * up_to[-1], up_to <= tail_share * up_to[-1]], [0, 2], 1)
    return groups


def gini(values: Floats | Ints, items: Ints) -> float:
    """Give the Gini where ``items[i]`` members have ``values[i]``, rising, times n/(n-1) so that 1 is the top."""
    n, mass = int(items.sum()), values * items.astype(np.float64)
    mean_rank = np.cumsum(items) - (items - 1) / 2
    return float((2 * mean_rank - n - 1) @ mass / ((n - 1) * mass.sum())) if n > 1 else 0.0
