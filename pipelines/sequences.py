"""A row per user with their events in order, in shards of about equal numbers of events."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines import schemas
from tailwise.pipelines.filters import event_order
from tailwise.pipelines.ordering import total_before


def sequences(events: DataFrame, items: DataFrame, users: DataFrame, shard_events: int) -> DataFrame:
    """``events`` are split; ``items`` and ``users`` give the indices. Users are dealt to shards in hash order."""
    events = events.join(items.select("item_id", "item_index"), "item_id", "inner")
    steps = F.sort_array(F.collect_list(F.struct(event_order().alias("order"), "item_index", "part")))
    rows = events.groupBy("user_id").agg(steps.alias("steps")).join(users, "user_id", "inner")
    rows = rows.select(
        "user_id",
        "user_index",
        F.col("steps.item_index").alias("items"),
        F.col("steps.part").alias("parts"),
        F.when(F.col("steps")[0]["order"]["event_time"].isNotNull(), F.col("steps.order.event_time")).alias("times"),
        F.xxhash64("user_id").alias("hash"),
    ).localCheckpoint()
    placed = total_before(rows, "hash", F.size("items"), "before", "user_index")
    sharded = placed.withColumn("shard", F.floor(F.col("before") / shard_events))
    return schemas.conform(sharded, schemas.SEQUENCES).repartition("shard")
