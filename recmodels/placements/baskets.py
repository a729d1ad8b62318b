"""Baskets: the events of one order, or where the log names none, those of one user that are close in time."""

import numpy as np

from tailwise.recmodels.data.ragged import Bools, Ragged

_GAP = 1800
"""Seconds without an event that end a basket."""
LARGEST = 100
"""Events. A longer run counts as several baskets, so that its pairs cost a bounded time."""


def by_basket(events: Ragged) -> Ragged:
    """Move each order's events up to its last one, as the rows of orders of one time may be mixed."""
    if events.baskets is None:
        return events
    order = np.lexsort((events.baskets, events.rows))
    starts = np.append(True, (np.diff(events.baskets[order]) != 0) | (np.diff(events.rows) != 0))[: len(order)]
    places = np.arange(len(order))
    np.maximum.at(last := np.zeros(len(order), dtype=np.int64), groups := np.cumsum(starts) - 1, order)
    places[order] = np.where(events.baskets[order] != 0, last[groups], order)
    return events.gather(np.argsort(places, kind="stable"), events.offsets)


def starts_basket(events: Ragged) -> Bools:
    """Mark the first event of each basket, of events ``by_basket``. With no orders or times, a whole history is one."""
    starts = events.places == 0
    apart = np.zeros(len(starts[1:]), dtype=bool) if events.times is None else np.abs(np.diff(events.times)) > _GAP
    if events.baskets is not None:
        apart = (np.diff(events.baskets) != 0) | (apart & (events.baskets[1:] == 0))
    starts[1:] |= apart
    ends = np.append(np.flatnonzero(starts)[1:], len(starts))
    return np.asarray(starts | ((ends[np.cumsum(starts) - 1] - np.arange(len(starts))) % LARGEST == 0))


def last_basket(events: Ragged) -> Bools:
    """Mark the events of each user's newest basket, of events ``by_basket``."""
    baskets = np.cumsum(starts_basket(events))
    return np.asarray(baskets == baskets[events.offsets[events.rows + 1] - 1])
