"""From a request's events to the journal's, and the limit on their rate."""

import math
import time
from datetime import UTC, datetime, timedelta
from typing import cast

import numpy as np
import pyarrow as pa

from tailwise.jobs.journal.entries import PostedEvent
from tailwise.jobs.preparation.event_rules import dislikes, positives, worth_of
from tailwise.jobs.serving.service.following import Arms
from tailwise.jobs.serving.service.loaded import EventKind, LoadedRun
from tailwise.jobs.serving.service.messages import Event

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_JUDGED = pa.schema({"event_type": pa.string(), "rating": pa.float64(), "weight": pa.float64()})
_MOST_KINDS = 10_000


class Allowance:
    """Lets so many events through each second. A request that overdraws it is let through, and later ones wait."""

    def __init__(self, per_second: float) -> None:
        self._per_second, self._free_at = per_second, 0.0

    def wait_for(self, events: int) -> int:
        """Take the allowance for some events and give 0, or else give the seconds after which to ask again."""
        now = time.monotonic()
        if self._free_at > now:
            return math.ceil(self._free_at - now)
        self._free_at = max(self._free_at, now - 1) + events / self._per_second
        return 0


def posted(events: list[Event], arms: Arms) -> list[PostedEvent]:
    """Spell events as the lake does, and say what each counts as. Those with no time follow each other, from now."""
    now, found = time.time_ns() // 1000, list[PostedEvent]()
    for place, event in enumerate(events):
        moment = now + place if event.time is None else (event.time - _EPOCH) // _MICROSECOND
        own = event.model_dump(exclude={"time"}, exclude_none=True) | {"time": moment, "received": now, "worth": 0.0}
        own["list_id"] = event.list_id
        ids = {"user_id": arms.current.run.spelt(event.user_id), "item_id": arms.current.run.item(event.item_id)}
        found.append(cast(PostedEvent, own | ids))
    runs = [arms.of(each["user_id"]).run for each in found]
    for run in arms.runs:
        own_events = [each for each, own in zip(found, runs, strict=True) if own is run]
        kinds = [(each.get("event_type", ""), each.get("rating"), each.get("weight")) for each in own_events]
        worth = _worth(run, tuple(dict.fromkeys(kinds))) if kinds else {}
        for each, kind in zip(own_events, kinds, strict=True):
            each["worth"] = worth[kind]
    return found


def _worth(run: LoadedRun, kinds: tuple[EventKind, ...]) -> dict[EventKind, float]:
    """Give the worth of some kinds of event, by the rules of the night. Most requests have only known kinds."""
    known = run.worth_by_kind
    if all(kind in known for kind in kinds):
        return known
    config, places, found = run.config, np.arange(len(kinds)), np.zeros(len(kinds))
    rows = pa.table(list(zip(*kinds, strict=True)), schema=_JUDGED)
    rows = rows.append_column("user", [places]).append_column("item", [places])
    taken = positives(rows, config.filter)
    found[taken["item"].to_numpy()] = worth_of(taken, config.worth)
    if (against := dislikes(rows, config.filter, places, places, run.top_rating)) is not None:
        found[against.values] = -1
    worth = dict(zip(kinds, found.tolist(), strict=True))
    known.update(worth if len(known) < _MOST_KINDS else {})
    return worth
