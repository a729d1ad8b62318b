"""A dataset's sequences from those of an earlier one and the events since, and its counts from its sequences."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines.materializing import hold, materialize
from tailwise.pipelines.schemas import TEST, TRAIN, VALIDATION
from tailwise.pipelines.sequences import ARRAYS, bucket_sizes, gathered, indexed
from tailwise.pipelines.splits import part_at


def _after(last_time: int | None) -> Column:
    """Whether an event comes in a later second than this. Without times, none does."""
    return F.lit(False) if last_time is None else F.col("event_time") >= F.timestamp_seconds(F.lit(last_time + 1))


def out_of_turn(new: DataFrame, last_time: int | None) -> DataFrame:
    """Give the users with a new event that may belong before one of their earlier ones."""
    return materialize(new.where(~_after(last_time)).select("user_id").distinct())


def divided(
    earlier: DataFrame, events: DataFrame, late: DataFrame, last_time: int | None
) -> tuple[DataFrame, DataFrame]:
    """Give the earlier sequences that stand, and the events that they lack. ``late`` users' are gathered afresh."""
    new = events.where(_after(last_time))
    if late.isEmpty():
        return earlier, new
    again = events.where(~_after(last_time)).join(late, "user_id", "left_semi")
    return earlier.join(late, "user_id", "left_anti"), new.unionByName(again)


def buckets_of(earlier: DataFrame, events: DataFrame) -> DataFrame:
    sizes = earlier.select("user_id", F.size("parts").alias("events"))
    return hold(bucket_sizes(sizes.unionByName(events.select("user_id", F.lit(1).alias("events")))))


def renumbered(earlier: DataFrame, before: DataFrame, now: DataFrame) -> DataFrame:
    """Give sequences their items' new indices. Those move only if an item that the filters had left out has come in."""
    both = before.select("item_id", F.col("item_index").alias("was")).join(now, "item_id", "inner")
    if both.where(F.col("was") != F.col("item_index")).isEmpty():
        return earlier
    rising = F.sort_array(F.collect_list("item_index")).cast("array<string>")
    # As a constant, the map is sent once. A join would copy it for each row.
    indices = F.split(F.lit(both.agg(F.array_join(rising, ",")).collect()[0][0]), ",").cast("array<int>")
    return earlier.withColumn("items", F.transform("items", lambda item: F.get(indices, item)))


def extended(
    earlier: DataFrame, events: DataFrame, items: DataFrame, users: DataFrame, shards: DataFrame, parts: Column
) -> DataFrame:
    """Follow each earlier sequence by its user's further events, and give all of them their ``parts`` anew."""
    rows = indexed(events, items.withColumn("item_index", F.col("item_index").cast("int")))
    arrays = [name for name in ARRAYS if name in rows.columns]
    rows = rows.withColumns({name: F.array_compact(F.array(name)) for name in arrays})
    rows = rows.unionByName(earlier.select("user_id", *arrays), allowMissingColumns=True)  # with no order, so first
    rows = gathered(rows, users, shards, lambda name: F.flatten(F.collect_list(name)))
    return rows.withColumn("parts", parts)


def parts_of(kind: str | None, starts: Sequence[float | None]) -> Column:
    """Give a sequence's parts under a kind of split, or with None under no split. ``starts`` are the time split's."""
    if kind == "time":
        return F.transform("times", lambda time: part_at(time, starts))
    size = F.size("items")
    held_out = F.concat(F.array_repeat(F.lit(TRAIN), size - 2), F.array(F.lit(VALIDATION), F.lit(TEST)))
    return F.when(F.lit(kind is not None) & (size > 2), held_out).otherwise(F.array_repeat(F.lit(TRAIN), size))


def with_parts(sequences: DataFrame, array: str) -> DataFrame:
    """Give a row for each value of one of the ``ARRAYS``, with its ``part``."""
    return sequences.select(F.inline(F.arrays_zip(array, "parts"))).toDF(ARRAYS[array], "part")


def users_and_pairs(sequences: DataFrame) -> tuple[int, int]:
    """Count the users, and their distinct (user, item) pairs."""
    users, pairs = sequences.agg(F.count("*"), F.sum(F.size(F.array_distinct("items")))).collect()[0]
    return users, pairs
