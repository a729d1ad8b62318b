"""Counts per day and item, and popularity at any date from them alone. Days are UTC."""

from datetime import date, timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines import schemas
from tailwise.pipelines.settings import PopularitySettings

_KEY = ("day", "item_id", "event_type")
_MOST_STRETCHES = 32


def daily_counts(events: DataFrame, earlier: DataFrame | None = None) -> DataFrame:
    """Count rows by day and item, on top of ``earlier``: all as ``shown``, and less labels of 0 as ``count``."""
    taken = F.coalesce("label", F.lit(True)).cast("long")
    rows = events.withColumns({"day": F.to_date("event_time"), "count": taken, "shown": F.lit(1)})
    rows = schemas.conform(rows, schemas.DAILY_COUNTS)
    rows = rows if earlier is None else rows.unionByName(earlier)
    sums = rows.groupBy(*_KEY).agg(F.sum("count").alias("count"), F.sum("shown").alias("shown"))
    return sums.repartitionByRange("day")  # so that a new day rewrites few files


def stretches(events: DataFrame) -> list[tuple[date, date]]:
    """The first and last day of each unbroken run of days that have events. Many are joined into one."""
    found: list[tuple[date, date]] = []
    for (day,) in sorted(events.select(F.to_date("event_time")).dropna().distinct().collect()):
        first = found.pop()[0] if found and day - found[-1][1] == timedelta(1) else day
        found.append((first, day))
    return found if len(found) <= _MOST_STRETCHES else [(found[0][0], found[-1][1])]


def within(column: str, days: list[tuple[date, date]], time: bool = False) -> str:
    """SQL by which Delta can skip files. With no days, the column has no values."""
    kind, end = ("TIMESTAMP", " 23:59:59.999999") if time else ("DATE", "")
    ranges = [f"({column} >= {kind} '{first}' AND {column} <= {kind} '{last}{end}')" for first, last in days]
    return " OR ".join(ranges) or f"{column} IS NULL"


def counts_until(daily: DataFrame, column: str, last: date | None, settings: PopularitySettings) -> DataFrame:
    """Give ``item_id`` and ``count``, weighted by age on the ``last`` day. Rows with no day always count."""
    inside, weight = _window(last, settings)
    return daily.where(inside).groupBy("item_id").agg(F.sum(F.col(column) * weight).alias("count"))


def seen_until(daily: DataFrame, counted: Column, last: date | None, settings: PopularitySettings) -> DataFrame:
    """Give ``counts_until`` of the ``counted`` rows, and 0 for every other item that had appeared by the day."""
    inside, weight = _window(last, settings)
    amount = F.when(inside & counted, F.col("count") * weight).otherwise(0)
    return daily.where(F.col("day") <= F.lit(last)).groupBy("item_id").agg(F.sum(amount).alias("count"))


def _window(last: date | None, settings: PopularitySettings) -> tuple[Column, Column]:
    """Whether a day counts, and its weight."""
    if last is None:
        return F.lit(True), F.lit(1.0)
    age = F.coalesce(F.datediff(F.lit(last), "day"), F.lit(0))
    weight = F.pow(0.5, age / settings.half_life_days) if settings.half_life_days else F.lit(1.0)
    return (age >= 0) & (age < (settings.window_days or 1 << 30)), weight
