"""Ranks, running totals and quantiles over a whole table, exact and the same at any partition count.

A window with no partition would send every row through one task. Here rows are cut into ranges of the key, and only
the ranges' totals meet in one place.
"""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

_RANGES = 4096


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


def cuts(rows: DataFrame, key: Column, shares: list[float]) -> list[float | None]:
    """For each share, the least key with at least that share of the rows below it; None if there is no such key."""
    counts = rows.groupBy(key.alias("key")).agg(F.count("*").alias("n")).persist()
    total = counts.agg(F.sum("n")).collect()[0][0] or 0
    below = total_before(counts, "key", F.col("n"), "below")
    found = below.agg(*(F.min(F.when(F.col("below") >= round(total * share), F.col("key"))) for share in shares))
    keys = list(found.collect()[0])
    counts.unpersist()
    return keys


def uniform(*keys: Column | int | str) -> Column:
    """A number in (0, 1) fixed by the keys. Unlike ``rand``, it is the same whenever Spark computes the row."""
    return (F.shiftrightunsigned(F.xxhash64(*map(F.lit, keys)), 12) + 0.5) / 2.0**52
