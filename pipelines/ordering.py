"""Ranks, running totals and quantiles over a whole table, exact and the same at any partition count.

A window with no partition would send every row through one task. Here rows are cut into ranges of the key, and only
the ranges' totals meet in one place.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

_RANGES = 4096


class _Range(NamedTuple):
    low: float
    high: float
    rows: int


def total_before(rows: DataFrame, key: str, amount: Column, name: str, *ties: str) -> DataFrame:
    """Add the column ``name``: the sum of ``amount`` over the rows before this one by the number ``key``.

    ``key`` and ``ties`` together must be distinct. ``rows`` is read three times, so hold it if it is costly.
    """
    bounds = rows.agg(F.min(key).cast("double").alias("_low"), F.max(key).cast("double").alias("_high"))
    place = F.try_divide(F.col(key) - F.col("_low"), F.col("_high") - F.col("_low"))
    ranged = rows.crossJoin(F.broadcast(bounds)).select(
        *rows.columns, amount.alias("_amount"), F.floor(F.coalesce(place, F.lit(0)) * _RANGES).alias("_range")
    )
    starts = ranged.groupBy("_range").agg(F.sum("_amount").alias("_amount"))
    starts = starts.select("_range", sum_before("_amount", ["_range"]).alias("_start"))
    within = sum_before("_amount", [key, *ties], ["_range"])
    return ranged.join(F.broadcast(starts), "_range", "inner").select(
        *rows.columns, (F.col("_start") + within).alias(name)
    )


def sum_before(amount: str, order: list[str], partition: list[str] | None = None) -> Column:
    """The sum over earlier rows. Without a partition, this is for small tables only."""
    frame = Window.partitionBy(*partition or []).orderBy(*order).rowsBetween(Window.unboundedPreceding, 0)
    return F.sum(amount).over(frame) - F.col(amount)


def cuts(
    rows: DataFrame, key: Column, shares: list[float], between: Callable[[float, float], Column] | None = None
) -> list[float | None]:
    """Find for each share the least key with at least that share of the rows below it, or None.

    Histograms close in on the last row below the cut. Each costs a pass with next to no shuffle. ``between`` says
    which rows have keys in a range, in a way by which Parquet can skip the others.
    """

    @cache
    def histogram(low: float, high: float) -> list[_Range]:
        place = F.floor((F.col("key") - low) / (high - low) * _RANGES)
        keys = rows.where((between or key.between)(low, high)).select(key.alias("key"))
        ranges = keys.groupBy(place).agg(*summary)
        return sorted(_Range(*row[1:]) for row in ranges.collect())

    def cut(below: int) -> float | None:
        inside, after = whole, None
        while below and inside.low < inside.high:
            ranges = iter(histogram(inside.low, inside.high))
            while below > (inside := next(ranges)).rows:
                below -= inside.rows
            after = next((later.low for later in ranges), after)
        return after if below else whole.low

    summary = F.min("key"), F.max("key"), F.count("key")
    whole = _Range(*rows.select(key.alias("key")).agg(*summary).collect()[0])
    return [cut(round(whole.rows * share)) for share in shares]


def uniform(*keys: Column | int | str) -> Column:
    """A number in (0, 1) fixed by the keys. Unlike ``rand``, it is the same whenever Spark computes the row."""
    return (F.shiftrightunsigned(F.xxhash64(*map(F.lit, keys)), 12) + 0.5) / 2.0**52
