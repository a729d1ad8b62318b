"""How much recommendations lean on popular items."""

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ints, Ragged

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


def exposure_metrics(exposure: Ints, counts: Floats, groups: Ints) -> dict[str, float]:
    """Measure spread from how often each item is listed, over all users. No such figure averages over workers."""
    if not exposure.any():
        return {}
    share = exposure / exposure.sum()
    return {
        "average_popularity": float(share @ counts),
        "novelty": float(share @ -np.log2(np.maximum(counts, 1) / counts.sum())),
        "gini": gini(*np.unique(exposure, return_counts=True)),
        "coverage": float(np.mean(exposure > 0)),
        "head_share": float(share[groups == GROUPS.index("head")].sum()),
        "tail_share": float(share[groups == GROUPS.index("tail")].sum()),
    }


def pru(ranks: Ragged, counts: Floats) -> Floats:
    """Per user, minus Spearman's correlation of their targets' ranks and counts; NaN where either does not vary."""
    x, y = _centred_places(ranks.values, ranks), _centred_places(counts.astype(np.int64), ranks)
    xy, xx, yy = (np.bincount(ranks.rows, product, len(ranks)) for product in (x * y, x * x, y * y))
    with np.errstate(invalid="ignore"):
        return np.asarray(-xy / np.sqrt(xx * yy))


def spearman(values: Floats, counts: Floats) -> float | None:
    """The rank correlation of a value per item with the items' counts; None where either does not vary."""
    places = np.unique(values, return_inverse=True)[1]
    (found,) = -pru(Ragged(places, np.array([0, len(places)])), counts)
    return None if np.isnan(found) else float(found)


def _centred_places(values: Ints, shape: Ragged) -> Floats:
    """Give each value's place by size in its row, less the row's mean place. Equal values share their mean place."""
    keys = shape.rows << 40 | values
    ordered = np.sort(keys)
    place = (np.searchsorted(ordered, keys, "left") + np.searchsorted(ordered, keys, "right") - 1) / 2
    return np.asarray(place - shape.offsets[shape.rows] - (shape.lengths[shape.rows] - 1) / 2)
