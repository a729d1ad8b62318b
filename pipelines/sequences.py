"""A row per user with their events in order, in shards of about equal numbers of events."""

from collections.abc import Callable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines import schemas
from tailwise.pipelines.filters import ORDER
from tailwise.pipelines.ordering import sum_before

ARRAYS = {"items": "item_index", "parts": "part", "times": "event_time", "worth": "worth", "baskets": "basket"}
"""The arrays that have a value for each event, and the events' columns from which they come."""


def sequences(
    events: DataFrame, items: DataFrame, users: DataFrame, shard_events: int, *beside: DataFrame
) -> DataFrame:
    """Gather split events by user, with the indices of ``items`` and ``users``, and deal users to shards by hash.

    Each table ``beside`` has further arrays for some of the users. The others get empty ones.
    """
    shards = dealt(bucket_sizes(events.withColumn("events", F.lit(1))), shard_events)
    return joined(gathered(indexed(events, items), users, shards, F.collect_list), *beside)


def joined(rows: DataFrame, *beside: DataFrame) -> DataFrame:
    """Add further arrays to gathered rows, and give those the table's columns."""
    for arrays in beside:
        filled = {name: F.coalesce(name, F.array()) for name in arrays.columns if name != "user_id"}
        rows = rows.join(arrays, "user_id", "left").withColumns(filled)
    return schemas.widened(rows.repartition("shard") if beside else rows, schemas.SEQUENCES)


def disliked_by_user(dislikes: DataFrame, items: DataFrame) -> DataFrame:
    """Give the arrays ``disliked`` and ``disliked_times``, oldest first. In a log without times the second is empty."""
    rows = dislikes.join(items.select("item_id", "item_index"), "item_id", "inner")
    rows = rows.groupBy("user_id").agg(F.sort_array(F.collect_set(F.struct("event_time", "item_index"))).alias("own"))
    times = F.array_compact(F.col("own.event_time")).alias("disliked_times")
    return rows.select("user_id", F.col("own.item_index").alias("disliked"), times)


def indexed(events: DataFrame, items: DataFrame) -> DataFrame:
    """Give each event's user and order, and its value for each of the ``ARRAYS`` under that array's name."""
    events = events.join(items.select("item_id", "item_index"), "item_id", "inner")
    values = (F.col(column).alias(name) for name, column in ARRAYS.items() if column in events.columns)
    return events.select("user_id", *ORDER, *values)


def bucket_sizes(rows: DataFrame) -> DataFrame:
    """Sum ``events`` for each bucket of users."""
    return rows.groupBy(_bucket()).agg(F.sum("events").alias("events"))


def dealt(buckets: DataFrame, shard_events: int) -> DataFrame:
    """Give each bucket of users its ``shard``."""
    shard = F.floor(sum_before("events", ["bucket"]) / shard_events).cast("int")
    return buckets.select("bucket", shard.alias("shard"))


def gathered(rows: DataFrame, users: DataFrame, shards: DataFrame, collect: Callable[[str], Column]) -> DataFrame:
    """Collect the ``indexed`` rows of each user in their order, with one shuffle and one sort.

    A user's index travels as one more row. The sort starts with a hash, as Spark compares a first number fastest.
    """
    # Lists are then collected straight from the sorted rows, in their order.
    rows.sparkSession.conf.set("spark.sql.execution.replaceHashWithSortAgg", "true")
    arrays, keys = [name for name in ARRAYS if name in rows.columns], ("hash", "user_id", "shard")
    rows = rows.unionByName(users.select("user_id", "user_index"), allowMissingColumns=True)
    rows = rows.select("*", _bucket()).join(F.broadcast(shards), "bucket", "inner").drop("bucket")
    rows = rows.repartition("shard").withColumn("hash", F.xxhash64("user_id")).sortWithinPartitions(*keys, *ORDER)
    rows = rows.groupBy(*keys).agg(F.max("user_index").alias("user_index"), *(collect(n).alias(n) for n in arrays))
    return rows.where(F.size("items") > 0).withColumn("times", F.when(F.size("times") > 0, F.col("times")))


def _bucket() -> Column:
    return F.shiftright(F.xxhash64("user_id"), 64 - schemas.BUCKET_BITS).alias("bucket")


def beside_histories(pairs: DataFrame, sequences: DataFrame, shards: int) -> DataFrame:
    """Give each distinct (user, item) pair the ``shard`` of its user's history. A stranger's goes by hash."""
    placed = pairs.select("user_id", "item_id").distinct().join(sequences.select("user_id", "shard"), "user_id", "left")
    return placed.withColumn("shard", F.coalesce("shard", F.pmod(F.xxhash64("user_id"), F.lit(shards)))).repartition(
        "shard"
    )
