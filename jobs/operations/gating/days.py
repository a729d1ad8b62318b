"""A log day by day, and what is amiss in its newest days when they are set against the weeks before."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby

import numpy as np

from tailwise.recmodels.data.clock import DAY, horizon
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, best_first, offsets_of, paired

_WEEK, _EARLIER = 7, 56
"""Days."""
FEWEST_DAYS = 3
"""With fewer earlier days, nothing is usual yet."""
_FEWEST_EVENTS = 30
"""A day with fewer says nothing of who came."""
_FEW_USERS = 5
_SEVERAL_ITEMS, _MANY_USERS = 5, 20
_LAST_DAYS = 3
"""Only among so many of the newest does a thin day matter."""


@dataclass(frozen=True)
class Days:
    """Counts for each 24 hours of a log, oldest first. The last end with its newest event."""

    end: int
    events: Ints
    users: Ints
    items: Ints
    known_users: Ints
    known_items: Ints
    """Those that an earlier day had too."""
    pairs: Ints
    """Distinct pairs of a user and an item."""
    busiest: Ints
    """The events of the day's few busiest users."""
    alike: Ints
    """The most users who took just the same several items."""
    strays: int
    """The events that are left out, as a few users' clocks are far ahead."""

    @classmethod
    def of(cls, all_events: Ragged) -> "Days":
        events = all_events.keep(np.asarray(all_events.times) <= horizon(all_events))
        times = np.asarray(events.times)
        back = (times.max() - times) // DAY
        day, size = back.max() - back, int(back.max()) + 1

        def of_ids(ids: Ints) -> tuple[Ints, Ints, Ints, Ints]:
            """Count each day's ids and known ids. Give each event's visit, an id on a day, and each visit's events."""
            keys, at, counts = np.unique(paired(ids, day), return_inverse=True, return_counts=True)
            days, again = keys & 0xFFFFFFFF, np.diff(keys >> 32, prepend=-1) == 0
            return np.bincount(days, minlength=size), np.bincount(days[again], minlength=size), at, counts

        users, known_users, visits, lengths = of_ids(events.rows)
        items, known_items, _, _ = of_ids(events.values)
        visit_days = np.zeros(len(lengths), np.int64)
        visit_days[visits] = day
        taken = np.unique(paired(visits, events.values))
        pairs, alike = np.bincount(visit_days[taken >> 32], minlength=size), _alike(taken, visit_days, size)
        ranked = Ragged(lengths[best_first(visit_days, lengths.astype(float))], offsets_of(users))
        busiest = np.bincount(ranked.rows, ranked.values * (ranked.places < _FEW_USERS), size).astype(np.int64)
        counts = np.bincount(day), users, items, known_users, known_items, pairs, busiest, alike
        return cls(int(times.max()), *counts, len(all_events.values) - len(times))

    def first_after(self, time: int) -> int:
        """Find the first day that holds anything later than a time. If a wrong clock set that time, it is the last."""
        return max(len(self.events) - max(-(-(self.end - time) // DAY), time > self.end), 0)

    def earlier(self, first: int) -> Ints:
        """Give the days before one that show what is usual. The log's own first is in part, and all new."""
        return np.arange(max(first - _EARLIER, 1), first)

    def name(self, day: int) -> str:
        end = datetime.fromtimestamp(self.end - DAY * (len(self.events) - 1 - day), UTC)
        return f"in the 24 hours to {end:%Y-%m-%d %H:%M} UTC"


def spoilt(days: Days, first: int) -> Iterator[str]:
    """Describe each kind of false event that the days from ``first`` on show, by its first day."""
    usual = (earlier := days.earlier(first))[days.events[earlier] >= _FEWEST_EVENTS]
    if len(usual) < FEWEST_DAYS:
        return
    new = np.arange(first, len(days.events))
    new, events = new[days.events[new] >= _FEWEST_EVENTS], np.maximum(days.events, 1)

    most = days.busiest[usual].max()
    for day in new[(days.busiest[new] > 3 * most) & (days.busiest[new] > 0.3 * events[new])][:1]:
        yield (
            f"a burst from a few users: {days.name(day)}, {_FEW_USERS} users made {days.busiest[day]:,} of the "
            f"{events[day]:,} events, and on earlier days at most {most:,}"
        )
    most = np.quantile(days.alike[usual], 0.9, method="lower")  # real logs have had bots before
    for day in new[days.alike[new] > np.maximum(3 * most + _MANY_USERS, days.users[new] / 50)][:1]:
        yield (
            f"a burst from users who may be bots: {days.name(day)}, {days.alike[day]:,} of them took just the same "
            f"items, and on nearly all earlier days at most {most:,}"
        )
    repeated = 1 - days.pairs / events
    for day in new[repeated[new] > repeated[usual].max() + 0.25][:1]:
        yield (
            f"events seem to be doubled: {days.name(day)}, {repeated[day]:.0%} repeat a user and an item of the same "
            f"day, and on earlier days at most {repeated[usual].max():.0%}"
        )
    shape = days.users / np.maximum(days.items, 1)
    for day in new[(shape[new] > 5 * shape[usual].max()) | (5 * shape[new] < shape[usual].min())][:1]:
        yield (
            f"the user and item columns may be swapped, or one of them wrong: {days.name(day)}, {days.users[day]:,} "
            f"users took {days.items[day]:,} items, and on a usual day {np.median(days.users[usual]):,.0f} took "
            f"{np.median(days.items[usual]):,.0f}"
        )
    for kind, counts, known in (("user", days.users, days.known_users), ("item", days.items, days.known_items)):
        share = known / np.maximum(counts, 1)
        low, middle = np.quantile(share[usual], [0.05, 0.5])
        beyond_chance = (middle - share[new]) * np.sqrt(counts[new]) > 3 * np.sqrt(middle * (1 - middle) + 0.01)
        for day in new[(share[new] < 0.25 * low) & beyond_chance][:1]:
            yield (
                f"{kind} ids seem to be respelled, or made up: {days.name(day)}, the log had met {known[day]:,} of "
                f"the {counts[day]:,} {kind}s before, and on a usual day it has met {middle:.0%}"
            )


def missing(days: Days, first: int) -> Iterator[str]:
    """Describe a gap among the days from ``first`` on, or else a day that lacks most of its events."""
    earlier, last = days.earlier(first), len(days.events)
    if len(earlier) < FEWEST_DAYS:
        return
    gap, usual_gap = _longest_gap(days.events[first:]), _longest_gap(days.events[earlier])
    if gap > 2 * usual_gap + 2:
        yield (
            f"days are missing, or a clock is ahead: the log has no event for {gap:,} days on end, and then "
            f"{days.events[-1]:,} {days.name(last - 1)}"
        )
    elif len(earlier) >= _WEEK:
        usual, least = _usual_events(days.events, earlier)
        new = np.arange(max(first, last - _LAST_DAYS), last)
        new = new[usual[new] >= 0.2 * usual[earlier].mean()]  # a closed day holds only its neighbours' edges
        for day in new[(days.events[new] < 0.5 * least[new]) & (least[new] >= _FEWEST_EVENTS)][:1]:
            yield (
                f"all or much of a day is missing: {days.name(day)}, the log has {days.events[day]:,} events, and a "
                f"usual such day has {usual[day]:,.0f}"
            )


def _alike(taken: Ints, visit_days: Ints, days: int) -> Ints:
    """Count each day's largest group of visits with the same items, from the sorted pairs of a visit and an item."""
    visits, marks = taken >> 32, np.random.default_rng(0).integers(1 << 31, size=int((taken & 0xFFFFFFFF).max()) + 1)
    sums = np.add.reduceat(marks[taken & 0xFFFFFFFF], np.flatnonzero(np.diff(visits, prepend=-1))) & 0xFFFFFFFF
    groups, sizes = np.unique(paired(visit_days, sums)[np.bincount(visits) >= _SEVERAL_ITEMS], return_counts=True)
    np.maximum.at(found := np.zeros(days, np.int64), groups >> 32, sizes)
    return found


def _usual_events(events: Ints, earlier: Ints) -> tuple[Floats, Floats]:
    """Give each day the events that a usual and that a quiet one has. After four weeks, that goes by the weekday."""
    if len(earlier) < 4 * _WEEK:
        return np.full(len(events), np.median(events[earlier])), np.full(len(events), float(events[earlier].min()))
    by_weekday = np.array([np.median(events[earlier[earlier % _WEEK == day]]) for day in range(_WEEK)])
    usual = by_weekday[np.arange(len(events)) % _WEEK]
    open_days = earlier[usual[earlier] > 0]
    return usual, usual * (np.quantile(events[open_days] / usual[open_days], 0.05) if len(open_days) else 0)


def _longest_gap(events: Ints) -> int:
    return max((len(list(run)) for empty, run in groupby(events == 0) if empty), default=0)
