"""The present of a log, which no wrong clock and no single user can set."""

import numpy as np

from tailwise.recmodels.data.ragged import Ints, Ragged

DAY = 86_400
_NEWEST = 0.999
"""The quantile of the events' times that counts as the present."""
_WITNESSES = 3
"""So many users must have come at a time or after it, for the log to have reached it."""
_FEWEST_USERS = 20
"""With fewer, no user's clock can be told from the others'."""
_SUSPECTS, _SLACK = (0.01, 0.05), 3


def horizon(events: Ragged) -> float:
    """Give the time after which an event's clock must be wrong.

    Users' last visits crowd towards a log's end. Take the newest hundredth of the users as suspects. The next four
    hundredths span some time, and a suspect may be ahead of them by three times that, or by a day. The same is then
    asked of the newest twentieth.
    """
    last = _last_visits(events)
    if len(last) < _FEWEST_USERS:
        return np.inf
    places = [max(_WITNESSES, int(share * len(last))) for share in _SUSPECTS]
    return float(min(last[at] + max(_SLACK * (last[at] - last[5 * at]), DAY) for at in places))


def present(events: Ragged) -> float:
    """Give the Unix time from which ages count."""
    times, last = np.asarray(events.times), _last_visits(events)
    now = float(np.quantile(times[times <= horizon(events)], _NEWEST))
    return now if len(last) < _FEWEST_USERS else min(now, float(last[_WITNESSES - 1]))


def duration(events: Ragged) -> float:
    """Give the seconds from the log's start to its present."""
    return max(present(events) - float(np.quantile(np.asarray(events.times), 1 - _NEWEST)), 0.0)


def trusted_times(events: Ragged) -> Ints:
    """Give the events' times. One past the ``horizon`` tells nothing of what sells now, so it counts as the oldest."""
    times = np.asarray(events.times)
    return np.where(times > horizon(events), times.min(), times)


def _last_visits(events: Ragged) -> Ints:
    """Give each user's latest time, newest first."""
    starts = events.offsets[:-1][events.lengths > 0]
    return np.sort(np.maximum.reduceat(np.asarray(events.times), starts))[::-1]
