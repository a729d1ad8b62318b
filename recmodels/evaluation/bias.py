"""How much recommendations lean on popular items."""

import numpy as np

from tailwise.recmodels.data.groups import GROUPS, gini
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged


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
