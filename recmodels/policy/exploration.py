"""Exploration: a few slots of finished lists go to items drawn at random, with known probabilities."""

from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, paired


@dataclass(frozen=True)
class Explored:
    """The arrays go with ``lists.items.values``."""

    lists: Lists
    """A drawn item has no score: NaN."""
    explored: Bools
    probabilities: Floats
    """Of a drawn item, that its slot was given to chance and then drew it; of the others, that theirs was not."""


def explore(lists: Lists, hidden: Ragged, weights: Floats, share: float, rng: np.random.Generator) -> Explored:
    """Give each slot to chance with probability ``share``. The model's items keep their order in the other slots.

    Items are drawn by ``weights``, without replacement, from all but the user's ``hidden`` ones. Those in the list
    can be drawn too: otherwise no reaction would ever judge the very items that the model likes best.
    """
    top = lists.items
    explored = rng.random(len(top.values)) < share
    items, probabilities = top.values.copy(), np.full(len(explored), 1 - share)
    slots = Ragged(np.arange(len(explored)), top.offsets).keep(explored)
    for nth in range(slots.lengths.max(initial=0)):
        rows, now = slots.rows[slots.places == nth], slots.values[slots.places == nth]
        earlier = Ragged(items[slots.values], slots.offsets).keep(slots.places < nth)
        items[now], chances = _draw(hidden.take(rows).joined(earlier.take(rows)).distinct(), weights, rng)
        probabilities[now] = share * chances
    left = Ragged(np.arange(len(explored)), top.offsets)
    left = left.keep(~np.isin(top.pairs, paired(top.rows, items)[explored]))
    kept = left.values[left.places < top.count(~explored)[left.rows]]
    scores = np.full(len(items), np.nan, dtype=np.float32)
    items[~explored], scores[~explored] = top.values[kept], lists.scores[kept]
    return Explored(Lists(Ragged(items, top.offsets), scores), explored, probabilities)


def _draw(excluded: Ragged, weights: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Draw an item for each row from outside its sorted ``excluded`` ones, and give the chance that it had."""
    ends, gaps = np.cumsum(weights), weights[excluded.values]
    left = ends[-1] - np.bincount(excluded.rows, gaps, len(excluded))
    points = rng.random(len(excluded)) * left
    # A point on the line without the excluded items moves on by the weight of those that lie before it.
    running = np.append(0, np.cumsum(gaps))
    starts = ends[excluded.values] - (running[1:] - running[excluded.offsets[excluded.rows]])
    points += np.bincount(excluded.rows, gaps * (starts <= points[excluded.rows]), len(excluded))
    items = np.minimum(np.searchsorted(ends, points, side="right"), np.flatnonzero(weights)[-1])
    return items, weights[items] / left
