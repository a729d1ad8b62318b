"""Baskets: the events of one user that are close in time."""

import numpy as np

from tailwise.recmodels.data.ragged import Bools, Ragged

_GAP = 1800
"""Seconds without an event that end a basket."""
LARGEST = 100
"""Events. A longer run counts as several baskets, so that its pairs cost a bounded time."""


def starts_basket(events: Ragged) -> Bools:
    """Mark the first event of each basket. Without times, a whole history is one."""
    starts = events.places == 0
    if events.times is not None:
        starts[1:] |= np.abs(np.diff(events.times)) > _GAP
    ends = np.append(np.flatnonzero(starts)[1:], len(starts))
    return np.asarray(starts | ((ends[np.cumsum(starts) - 1] - np.arange(len(starts))) % LARGEST == 0))


def last_basket(events: Ragged) -> Bools:
    """Mark the events of each user's newest basket."""
    baskets = np.cumsum(starts_basket(events))
    return np.asarray(baskets == baskets[events.offsets[events.rows + 1] - 1])
