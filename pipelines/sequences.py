"""A row per user with their events in order, in shards of about equal numbers of events."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines import schemas
from tailwise.pipelines.filters import ORDER
from tailwise.pipelines.materializing import materialize
from tailwise.pipelines.ordering import total_before


def sequences(
    events: DataFrame, items: DataFrame, users: DataFrame, shard_events: int, *beside: DataFrame
) -> DataFrame:
    """Gather split events by user, with the indices of ``items`` and ``users``, and deal users to shards by hash.

    Each table ``beside`` has further arrays for some of the users. The others get empty ones.
    """
    events = events.join(items.select("item_id", "item_index"), "item_id", "inner")
    worth = ["worth"] if "worth" in events.columns else []
    steps = F.sort_array(F.collect_list(F.struct(*ORDER, "item_index", "part", *worth)))
    # Shuffling first spares Spark from building, and then merging, lists of one event each.
    rows = events.repartition("user_id").groupBy("user_id").agg(steps.alias("steps")).join(users, "user_id", "inner")
    rows = materialize(
        rows.select(
            "user_id",
            "user_index",
            F.col("steps.item_index").alias("items"),
            F.col("steps.part").alias("parts"),
            F.when(F.col("steps")[0]["event_time"].isNotNull(), F.col("steps.event_time")).alias("times"),
            *(F.col(f"steps.{name}").alias(name) for name in worth),
            F.size("steps").alias("events"),
            F.xxhash64("user_id").alias("hash"),
        )
    )
    placed = total_before(rows, "hash", F.col("events"), "before", "user_index")
    sharded = placed.withColumn("shard", F.floor(F.col("before") / shard_events))
    for arrays in beside:
        filled = {name: F.coalesce(name, F.array()) for name in arrays.columns if name != "user_id"}
        sharded = sharded.join(arrays, "user_id", "left").withColumns(filled)
    return schemas.widened(sharded, schemas.SEQUENCES).repartition("shard")


def beside_histories(pairs: DataFrame, sequences: DataFrame, shards: int) -> DataFrame:
    """Give each distinct (user, item) pair the ``shard`` of its user's history. A stranger's goes by hash."""
    placed = pairs.select("user_id", "item_id").distinct().join(sequences.select("user_id", "shard"), "user_id", "left")
    return placed.withColumn("shard", F.coalesce("shard", F.pmod(F.xxhash64("user_id"), F.lit(shards)))).repartition(
        "shard"
    )
