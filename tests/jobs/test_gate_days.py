"""What the gate says of a night's events, on forty simulated days of which the last is spoilt."""

import numpy as np
import polars as pl
import pytest

from tailwise.jobs.operations.gating.days import Days, missing, spoilt
from tailwise.recmodels.data.clock import DAY
from tailwise.recmodels.data.ragged import Ragged, offsets_of

LAST = 39 * DAY
"""Where the last day starts."""
BOTS = pl.int_range(300)


def log(seed=0):
    """On one day of the week, the shop has a fifth of its trade."""
    rng = np.random.default_rng(seed)
    day = np.arange(40).repeat(rng.poisson(np.where(np.arange(40) % 7 == 2, 200, 1000)))
    visits = rng.integers(10**6, size=len(day)) % 60 + 60 * day
    users = rng.integers(400, size=visits.max() + 1)[visits]
    items = 1000 + (3000 * rng.random(len(day)) ** 3).astype(int)
    return pl.DataFrame({"user": users, "item": items, "time": day * DAY + rng.integers(DAY, size=len(day))})


def faults(rows, since=LAST):
    rows = rows.sort("user", "time")
    events = Ragged(rows["item"].to_numpy(), offsets_of(np.bincount(rows["user"])), rows["time"].to_numpy())
    days = Days.of(events)
    return [*spoilt(days, first := days.first_after(since)), *missing(days, first)]


def test_clean_nights_pass_and_so_does_a_busy_one():
    for seed in range(3):
        rows = log(seed)
        assert [faults(rows.filter(pl.col("time") < end), end - DAY) for end in range(LAST, 2 * DAY, -DAY)] == [[]] * 37
    assert faults(pl.concat([log(), *(log(seed).filter(pl.col("time") >= LAST) for seed in (1, 2))])) == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda day: day.with_columns(pl.col("user") + 5000), "user ids seem to be respelled"),
        (lambda day: day.with_columns(pl.col("item") + 5000), "item ids seem to be respelled"),
        (lambda day: day.with_columns(user="item", item="user"), "may be swapped"),
        (lambda day: pl.concat([day, day.with_columns(pl.col("time") + 1)]), "doubled"),
        (lambda day: pl.concat([day, day.with_columns(user=pl.col("user") % 3)]), "a burst from a few users"),
        (lambda day: pl.concat([day, day.head(300).with_columns(user=BOTS // 6 + 500, item=BOTS % 6)]), "may be bots"),
        (lambda day: day.with_columns(pl.col("time") + 300 * DAY), "a clock is ahead"),
        (lambda day: day.with_columns(pl.col("time") + DAY), "a day is missing"),
        (lambda day: day.gather_every(4), "much of a day is missing"),
    ],
)
def test_a_spoilt_night_is_named(spoil, cause):
    rows = log()
    found = faults(pl.concat([rows.filter(pl.col("time") < LAST), spoil(rows.filter(pl.col("time") >= LAST))]))
    assert cause in str(found)


def test_a_weekday_that_has_only_a_trickle_may_have_none():
    rows, day = log(), pl.col("time") // DAY
    trickle = rows.filter((day % 7 != 3) | ((pl.int_range(pl.len()) % 10 == 0) & (day < 38)))
    assert (faults(trickle, LAST - DAY), len(faults(rows.filter(day != 38), LAST - DAY))) == ([], 1)
