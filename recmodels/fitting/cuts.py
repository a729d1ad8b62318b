"""Cuts through a log: sources learn from the events before one, and labels come from the live span after it."""

from dataclasses import dataclass, replace

import numpy as np

from tailwise.recmodels.data.clock import duration, present
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.data.sampling import fixed_uniform
from tailwise.recmodels.evaluation.cases import first_halves

TENTH = 0.1
"""The largest share of the events that one cut takes labels from."""
_FEWEST_LABELS = 2000
"""A span with fewer events is widened, up to that share."""
_FEWEST_CUTS, _MOST_CUTS, _ENOUGH_USERS = 2, 5, 4000
"""Beyond the fewest, cuts are added until so many users have come back after one."""
_COSTLY_EVENTS = 500_000
"""From so many on, there are only the fewest."""
_FAST_CUTS, _FAST_STEP = 8, 0.75
"""Where a span is far less than a tenth, a few hot items decide each cut, and a ranker would learn them by heart.

There are then so many cuts, this share of a span apart, so that they fall at different times of day.
"""
USERS = 3000
"""The most users whose labels one cut gives. Where there are many cuts, half as many do."""
_NEWCOMERS, _NEWCOMER_SHARE = 25, 0.1
"""A nightly list is for users who come back. New ones together weigh as much as so many of those, or this share."""
_MOST_UNTIMED = 5
"""Labels of one user at one cut, in a log without times."""
_SPANS = (1, 2, 3, 6, 12, 24, 48, 72, 168, 336, 720)
"""The hours that a live span can be found to have."""
_STILL_KNOWN = 0.85
"""A list is stale once less than this share of what people take was there when it was made."""
_PROBES = np.linspace(0.5, 0.85, 8)
"""Shares of the events, at which the turnover of items is measured."""


@dataclass(frozen=True)
class Questions:
    """Some users, with what they had taken at a cut and what they took next."""

    histories: Ragged
    targets: Ragged
    """Distinct, and with any cold items. Each has the greatest worth of its events, over the mean of all events'."""
    weights: Floats
    users: Ints
    """Their rows among all users."""
    refused: Ragged
    """The items that they have said no to. None is a target."""

    @classmethod
    def of(cls, events: Ragged, before: Bools, after: Bools, size: int, stream: int, most: int = USERS) -> "Questions":
        """Ask a sample of users. A newcomer, such as a session, shows half of their events, and the rest are labels."""
        new, later = events.count(before) == 0, events.keep(after)
        shown, halves = before.copy(), new * first_halves(later.lengths)
        shown[np.flatnonzero(after)[later.places < halves[later.rows]]] = True
        histories, targets = events.keep(shown & (events.values < size)), events.keep(after & ~shown)
        rows = np.flatnonzero(histories.lengths * targets.lengths)
        rows = rows[np.argsort(fixed_uniform(rows + (stream << 32), 3, 1)[:, 0])]
        back = rows[~new[rows]][:most]
        newcomers = rows[new[rows]][: max(most - 2 * len(back), most // 10)]
        each = newcomer_weight(len(back), len(newcomers))
        rows, weights = np.append(back, newcomers), np.append(np.ones(len(back)), np.full(len(newcomers), each))
        weights *= weights.sum() / max(weights @ weights, 1e-12)  # so that they add up to the effective sample size
        taken = targets.take(rows)
        targets = taken.distinct()
        worth = np.full(len(targets.values), float(taken.worth is None))
        if taken.worth is not None and len(worth):
            np.maximum.at(worth, np.searchsorted(targets.pairs, taken.pairs), taken.worth / taken.worth.mean())
        return cls(histories.take(rows), replace(targets, worth=worth), weights, rows, targets.tail(0))

    def answered(self, disliked: Ragged, skipped: Ragged) -> "Questions":
        """Add all users' answers of no. A dislike undoes a hit, and a hit undoes an impression that was skipped."""
        disliked = disliked.take(self.users)
        targets = self.targets.without(disliked)
        return replace(self, targets=targets, refused=disliked.joined(skipped.take(self.users).without(targets)))


def newcomer_weight(returning: float, newcomers: float) -> float:
    """Give the weight of a user who is new after a cut, where one who has come back weighs 1."""
    return min(1, max(_NEWCOMERS, _NEWCOMER_SHARE * returning) / max(newcomers, 1))


def span_share(events: Ragged, seconds: float | None) -> float:
    """Give the share of the events that a live span holds on average, but at most a tenth."""
    if events.times is None or seconds is None or not len(events.times):
        return TENTH
    return min(TENTH, max(seconds / max(duration(events), 1), _FEWEST_LABELS / len(events.times)))


def units_of(events: Ragged, seconds: float | None) -> tuple[float, float]:
    """Give the length of a live span, at most a tenth of the log's, and the mean gap between a user's events.

    Both are in seconds, or for a log without times in events.
    """
    if events.times is None:
        return 1 / TENTH, 1.0
    gaps = np.diff(events.times)[events.places[1:] > 0]
    return max(min(seconds or np.inf, TENTH * duration(events)), 1), float(gaps.sum() / max(len(gaps), 1))


@dataclass(frozen=True)
class Cut:
    """A cut through the training events of any users. By default it is at their end."""

    start: float = np.inf
    end: float = np.inf
    """Labels come from between these Unix times."""
    depth: int = 0
    """In a log without times, how often each user's last labels are taken off."""

    def marks(self, events: Ragged, known: Bools) -> tuple[Bools, Bools]:
        """Mark those of the ``known`` events that are before the cut, and those in the span after it."""
        if events.times is not None:
            return known & (events.times < self.start), known & (events.times >= self.start) & (events.times < self.end)
        before = known
        for _ in range(self.depth):
            known, before = before, _without_last(events, before)
        return before, known & ~before


def cuts_of(events: Ragged, known: Bools, seconds: float | None, sampled: bool = False) -> list[Cut]:
    """Place a few cuts through the ``known`` events, the earliest first. One does for a log that had to be sampled."""
    if seconds is not None and events.times is not None and _is_fast(events.keep(known), seconds, sampled):
        last = present(events.keep(known)) - seconds
        return [Cut(at, at + seconds) for at in last - _FAST_STEP * seconds * np.arange(_FAST_CUTS)[::-1]]
    found, cut, held = list[Cut](), Cut(), known
    users, most = 0, 1 if sampled else _MOST_CUTS if known.sum() < _COSTLY_EVENTS else _FEWEST_CUTS
    while len(found) < most and (len(found) < _FEWEST_CUTS or users < _ENOUGH_USERS):
        cut = Cut(_span_start(events.keep(held), seconds), cut.start, cut.depth + 1)
        held, after = cut.marks(events, known)
        if not held.any() or not after.any():
            break
        found.append(cut)
        users += int(np.count_nonzero(events.count(held) * events.count(after)))
    return found[::-1]


def _is_fast(events: Ragged, seconds: float, sampled: bool) -> bool:
    """Tell whether a span has enough labels, and that many cuts leave half of the log before them.

    Each cut through a sampled log is costly, so there they must all lie in its last tenth.
    """
    share, room = seconds / max(duration(events), 1), TENTH if sampled else 0.5
    return share * len(events.values) >= _FEWEST_LABELS and share * (1 + _FAST_STEP * (_FAST_CUTS - 1)) < room


def _span_start(events: Ragged, seconds: float | None) -> float:
    """Give the time at which the last live span of these events starts."""
    if events.times is None:
        return np.inf
    times = np.sort(events.times)
    cut = times[int(len(times) * (1 - TENTH))]
    if seconds is not None:
        cut = max(cut, min(present(events) - seconds, times[max(len(times) - _FEWEST_LABELS, 0)]))
    return float(cut)


def _without_last(events: Ragged, held: Bools) -> Bools:
    """Mark those of the ``held`` events that are left when each user's last few are taken off."""
    own, left = events.keep(held), held.copy()
    labels = np.clip(np.round(TENTH * own.lengths), 1, _MOST_UNTIMED) * (own.lengths > 1)
    left[np.flatnonzero(held)[own.ages < labels[own.rows]]] = False
    return left


def turnover_hours(events: Ragged) -> float | None:
    """Find how long a list stays good, as new items come in. None if it does for about a tenth of the log.

    Some items are new at any moment, so the share of known ones in the next thousand events counts as all.
    """
    if events.times is None or len(events.times) < 10 * _FEWEST_LABELS:
        return None
    order = np.argsort(events.times, kind="stable")
    times, (_, first, items) = events.times[order], np.unique(events.values[order], True, True)
    born, starts = first[items], [int(share * len(times)) for share in _PROBES]

    def known(ends: list[int]) -> float:
        stretches = (born[at : max(end, at + 1000)] < at for at, end in zip(starts, ends, strict=True))
        return float(np.median([each.mean() for each in stretches]))

    at_once, longest, most = known(starts), None, 1.5 * TENTH * duration(events)
    for hours in (each for each in _SPANS if each * 3600 <= most):
        if known([int(np.searchsorted(times, times[at] + 3600 * hours)) for at in starts]) < _STILL_KNOWN * at_once:
            return float(longest or hours)
        longest = hours
    return None
