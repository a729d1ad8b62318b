"""Diversity within a list: its measure, and maximal marginal relevance (Carbonell and Goldstein 1998)."""

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ragged, spans
from tailwise.recmodels.policy.pools import Pools
from tailwise.recmodels.sources.content import Content


def diversities(lists: Ragged, content: Content) -> Floats:
    """Give 1 less the mean cosine of a list's pairs, for each list with two or more items that have features."""
    lists = lists.keep(content.described[lists.values])
    below = lists.ages
    one, other = np.repeat(np.arange(len(below)), below), spans(np.arange(len(below)) + 1, below)
    alike = content.pair_alike(lists.values[one], lists.values[other])
    sums, pairs = (np.bincount(lists.rows[one], each, len(lists)) for each in (alike, None))
    return np.asarray(1 - sums[pairs > 0] / pairs[pairs > 0])


def diversified(pools: Pools, content: Content, weight: float, k: int) -> Pools:
    """Pick ``k`` items in turn, and take off each score the weight times its greatest cosine with those before it."""
    items, rows = pools.items.values, pools.items.rows
    likeness, free = np.zeros(len(items)), np.ones(len(items), dtype=bool)
    for _ in range(k - 1):
        left = np.flatnonzero(free)
        order = left[np.lexsort(((weight * likeness - pools.scores)[left], rows[left]))]
        picks, picked = order[np.diff(rows[order], prepend=-1) > 0], np.zeros(len(pools.items), dtype=np.int64)
        free[picks], picked[rows[picks]] = False, items[picks]
        likeness[free] = np.maximum(likeness[free], content.pair_alike(items[free], picked[rows[free]]))
    return Pools.of(len(pools.items), rows, items, pools.scores - weight * likeness)
