"""From a request's events to the journal's, and the limit on their rate."""

import math
import time
from datetime import UTC, datetime, timedelta
from typing import cast

import numpy as np
import pyarrow as pa

from tailwise.jobs.config import Config
from tailwise.jobs.journal.entries import PostedEvent
from tailwise.jobs.preparation.event_rules import dislikes, positives, worth_of
from tailwise.jobs.serving.service.following import Arms
from tailwise.jobs.serving.service.messages import Event

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_JUDGED = pa.schema({"event_type": pa.string(), "rating": pa.float64(), "weight": pa.float64()})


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
        _judge([each for each, own in zip(found, runs, strict=True) if own is run], run.config)
    return found


def _judge(events: list[PostedEvent], config: Config) -> None:
    """Fill in each event's worth, by the rules of the night."""
    places = np.arange(len(events))
    rows = pa.Table.from_pylist(events, _JUDGED).append_column("user", [places]).append_column("item", [places])
    rows = rows.set_column(0, "event_type", rows["event_type"].fill_null(""))
    taken = positives(rows, config.filter)
    worth = worth_of(taken, config.worth)
    for place, own in zip(taken["item"].to_pylist(), np.asarray(worth).tolist(), strict=True):
        events[place]["worth"] = own
    for place in [] if (against := dislikes(rows, config.filter, places, places)) is None else against.values:
        events[place]["worth"] = -1.0
