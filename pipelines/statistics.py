"""Small summaries of large tables. What each brings to the driver does not grow with the log."""

from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines.hashes import in_bins
from tailwise.pipelines.schemas import AT_RANDOM, TEST, TRAIN, VALIDATION

_ID_COLUMNS = {"user": "user_id", "item": "item_id", "time": "event_time"}
_MOST_TYPES = 20


def histogram(rows: DataFrame, value: str = "count") -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Give the distinct values of an expression, rising, and how many rows have each.

    For counts that is little: n events have under √(2n) distinct ones.
    """
    values, sizes = np.array(sorted(rows.groupBy(F.expr(value)).agg(F.count("*")).collect())).T
    return values, sizes


def totals(rows: DataFrame, *columns: str) -> list[Any]:
    """Give the number of rows, and then the sum of each column."""
    return [value or 0 for value in rows.agg(F.count("*"), *map(F.sum, columns)).collect()[0]]


def dates(split: DataFrame) -> dict[str, int | None]:
    """Find the Unix times at which the events start and end and each held-out part starts."""
    time, part = F.unix_seconds("event_time"), F.col("part")
    firsts = {"first_time": F.lit(True), "held_out_from": part.isin(VALIDATION, TEST)}
    firsts |= {"validation_from": part == VALIDATION, "test_from": part == TEST}
    found = split.agg(*(F.min(F.when(wanted, time)) for wanted in firsts.values()), F.max(time)).collect()[0]
    return dict(zip([*firsts, "last_time"], found, strict=True))


def taken_at_random(split: DataFrame) -> int:
    return split.where(F.col("part") == AT_RANDOM).count()


def lengths(rows: DataFrame, array: str) -> int:
    """Count the values in a column of arrays."""
    return int(rows.agg(F.sum(F.size(array))).collect()[0][0] or 0)


def distinct(events: DataFrame) -> tuple[int, int, int]:
    """Count the events, their users and their distinct (user, item) pairs, the last two by hash."""
    user, pair = F.xxhash64("user_id"), F.xxhash64("user_id", "item_id")
    counts = (F.size(F.array_distinct(name)) for name in ("user", "pair"))
    lists = in_bins(events, user=user, pair=pair).select(F.size("user"), *counts).toDF("events", "users", "pairs")
    _, count, users, pairs = totals(lists, *lists.columns)
    return count, users, pairs


def event_types(events: DataFrame) -> set[str]:
    """Give the events' types in lower case. Filter the events to a few types first."""
    return {row[0] for row in events.select(F.lower("event_type")).distinct().collect()}


def last_day(daily: DataFrame) -> date:
    last: date = daily.agg(F.max("day")).collect()[0][0]
    return last


def of_sequences(sequences: DataFrame) -> tuple[int, int, int]:
    """Give the number of shards, the rows that a user table needs, and the longest training history."""
    trains = F.size("parts") - F.size(F.array_remove("parts", TRAIN))
    shard, user, longest = sequences.agg(F.max("shard"), F.max("user_index"), F.max(trains)).collect()[0]
    return shard + 1, user + 1, longest


def rejects_by_reason(rows: DataFrame) -> dict[str, dict[str, Any]]:
    """For each reason, count the bad rows and give an example."""
    bad = rows.where("reason IS NOT NULL").groupBy("reason").agg(F.count("*"), F.min(F.substring("raw", 1, 100)))
    return {reason: {"rows": count, "example": raw} for reason, count, raw in sorted(bad.collect())}


def of_log(events: DataFrame, roles: list[str], first_rows: int) -> dict[str, Any]:
    """Describe a log's good rows: how many there are, their users, times and types, and the first few."""
    times = (edge("event_time").cast("string") for edge in (F.min, F.max))
    count, first, last = events.agg(F.count("*"), *times).collect()[0]
    if not count:
        return {"events": 0}
    cells = (F.col(_ID_COLUMNS.get(role, role)).cast("string").alias(role) for role in roles)
    sample = events.orderBy("uri", "block", "serial").limit(first_rows).select(*cells).collect()
    users, busiest = events.groupBy("user_id").count().agg(F.count("*"), F.max("count")).collect()[0]
    types = events.dropna(subset="event_type").groupBy("event_type").count().orderBy(F.desc("count"), "event_type")
    return {
        "events": count,
        "users": users,
        "most_events_of_a_user": busiest,
        "first_time": first,
        "last_time": last,
        "event_types": dict(map(tuple, types.take(_MOST_TYPES))),
        "sample": [row.asDict() for row in sample],
    }
