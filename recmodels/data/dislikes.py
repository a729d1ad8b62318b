"""Which of a user's dislikes and returns still stand."""

import numpy as np

from tailwise.recmodels.data.ragged import Ragged


def standing(dislikes: Ragged, events: Ragged) -> Ragged:
    """Keep the dislikes after which their user has not taken the item again. Without times, all stand."""
    if dislikes.times is None or events.times is None or not len(dislikes.values):
        return dislikes
    pairs = np.unique(dislikes.pairs)
    again, last = np.isin(events.pairs, pairs), np.full(len(pairs), np.iinfo(np.int64).min)
    np.maximum.at(last, np.searchsorted(pairs, events.pairs[again]), events.times[again])
    return dislikes.keep(last[np.searchsorted(pairs, dislikes.pairs)] <= dislikes.times)
