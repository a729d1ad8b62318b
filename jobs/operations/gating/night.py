"""The gate's checks of what has come into the lake since the current release: its events and its stock."""

import json
import time
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise

import numpy as np

from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore, runs
from tailwise.jobs.lake.attributes import attributes
from tailwise.jobs.lake.datasets import datasets
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.lake.list_settings import ListSettings
from tailwise.jobs.lake.nights import nights
from tailwise.jobs.lake.releases import ReleaseRow, newest, standing
from tailwise.jobs.operations.gating.days import FEWEST_DAYS, Days, missing, spoilt
from tailwise.jobs.operations.gating.decision import GateCheck
from tailwise.recmodels.policy.stock import in_stock

_SAMPLE_EVENTS = 5_000_000
"""Of a larger log, only some shards of its users are read."""
_FAST_HOURS = 72
"""Where lists stay live no longer than this, it matters whether the log's last hours are there."""
_HOUR = 3600
_IN_STOCK = "items in stock"


def of_events(context: Context, run: RunInputs, earlier: list[ReleaseRow]) -> list[GateCheck]:
    """Set the days since the current release's against those before."""
    lake, current, known = context.lake, newest(earlier, "current"), datasets(context.lake)
    of_run = {row["run_id"]: known.get(row["dataset_id"], {}) for row in runs.run_rows(lake)}
    live, own = of_run.get(current["evaluated_run_id"], {}) if current else {}, known[run.dataset_id]
    decided_since = earlier[current["release"] :] if current else []
    since, end = live.get("last_time"), own["last_time"]
    if since is None or end is None or (end <= since and own["events"] <= live["events"]):
        return []
    with context.terminal.bar("gate"):
        (days,) = context.engines.map_shards(_days, run, count=1)
    # A gap stays in the log, so it refuses one night only: the log has moved on if it ends later than then.
    ends = [of_run.get(row["evaluated_run_id"], {}).get("last_time") or 0 for row in decided_since]
    seen = max([since, *(each for each in ends if each < end)])
    faults = [*spoilt(days, days.first_after(since)), *missing(days, days.first_after(seen))]
    if (run.config.train.live_hours or np.inf) <= _FAST_HOURS and seen <= days.end:
        faults += _cut_short(lake, earlier, days.end - seen, days.end)
    strays = f"{days.strays:,} events of a few users are dated far ahead, and count as old"
    notes = [GateCheck(check=strays, passed=True)] * bool(days.strays)
    if faults:
        return [GateCheck(check=words, passed=False) for words in faults] + notes
    if len(days.earlier(days.first_after(since))) < FEWEST_DAYS:
        return notes
    return [GateCheck(check="the new events look like those of earlier days", passed=True), *notes]


def of_stock(lake: LakeStore, listed: ListSettings, earlier: list[ReleaseRow]) -> list[GateCheck]:
    """Check that at least half as many items are in stock as were at the current release."""
    if (column := listed.config.rules.available) is None:
        return []
    count, current = int(in_stock(attributes(lake, "item"), column).sum()), newest(earlier, "current")
    checks: list[GateCheck] = json.loads(current["checks"]) if current else []
    then = next((check["value"] for check in checks if check.get("measures") == _IN_STOCK), 0)
    words = f"{count:,} items are in stock by the column {column!r}" + f", against {then:,} at the last release" * bool(
        then
    )
    passed = count >= then / 2
    words = words if passed else f"most of the catalogue is sold out: {words}"
    return [GateCheck(check=words, passed=passed, value=count, measures=_IN_STOCK)]


def _days(run: RunInputs, _: int) -> Days:
    return Days.of(run.open_shards().sample(_SAMPLE_EVENTS))


def _cut_short(lake: LakeStore, earlier: list[ReleaseRow], seconds: int, end: int) -> Iterator[str]:
    """Say so if the log has moved on by far less than on earlier nights, and the rest of that time has passed."""
    released = {row["evaluated_run_id"] for row in standing(earlier)}
    texts = (night["last_event"] for night in nights(lake) if night["run_id"] in released)
    ends = sorted({datetime.fromisoformat(text).timestamp() for text in texts if text})
    steps = [later - sooner for sooner, later in pairwise(ends)][-7:]
    if steps and seconds < 0.7 * min(steps) and time.time() > end - seconds + min(steps):
        yield (
            f"the night's last hours are missing: the log has moved on by {seconds / _HOUR:.1f} hours, and on earlier "
            f"nights by at least {min(steps) / _HOUR:.1f}"
        )
