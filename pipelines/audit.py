"""Sums that describe what each arm showed. They come per bucket of users, from which their intervals follow."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F


def with_counts(shown: DataFrame, events: DataFrame) -> DataFrame:
    """Give ``item_id`` and its ``count`` in the events, for all items of either table."""
    counts = events.groupBy("item_id").count()
    return counts.join(shown.select("item_id").distinct(), "item_id", "full").fillna(0, ["count"])


def exposure_sums(shown: DataFrame, items: DataFrame, events: int, tail_below: int, head_above: int) -> DataFrame:
    """A row per arm and user."""
    count = F.col("count")
    sums = {
        "rows": F.lit(1),
        "head": count > head_above,
        "mid": count.between(tail_below, head_above),
        "tail": count < tail_below,
        "unknown": count == 0,
        "average_popularity": count,
        "novelty": -F.log2(F.greatest(count, F.lit(1)) / events),
    }
    sums |= {name: F.col(name) for name in shown.columns if name.startswith("outcome")}
    by_user = shown.join(items, "item_id", "inner").groupBy("arm", "user_id")
    return by_user.agg(*(F.sum(value.cast("double")).alias(name) for name, value in sums.items()))


def accuracy_sums(shown: DataFrame, later: DataFrame, k: int | None) -> DataFrame:
    """A row per arm and user who has later events. Without ranks, ``k`` is None and there is no NDCG."""
    targets = later.select("user_id", "item_id").distinct()
    lists = shown.groupBy("arm", "user_id", "item_id").agg(F.min("rank").alias("rank"))
    # Impressions can repeat a rank, and two items must not share a slot.
    nth = F.row_number().over(Window.partitionBy("arm", "user_id").orderBy("rank", "item_id"))
    lists = lists.withColumn("slot", F.greatest("rank", nth))
    marked = lists.join(targets.withColumn("hit", F.lit(1)), ["user_id", "item_id"], "left")
    gain = F.when(F.col("slot") <= F.lit(k), F.col("hit") * _discount(F.col("slot")))
    users = marked.groupBy("arm", "user_id").agg(
        F.count("hit").alias("hits"), F.count("*").alias("length"), F.coalesce(F.sum(gain), F.lit(0.0)).alias("gain")
    )
    hits, wanted = F.col("hits"), F.col("count")
    sums = {"judged": F.lit(1), "hit_rate": hits > 0, "recall": hits / wanted, "precision": hits / F.col("length")}
    if k is not None:
        slots = F.sequence(F.lit(1), F.least(wanted, F.lit(k)))
        sums["ndcg"] = F.col("gain") / F.aggregate(slots, F.lit(0.0), lambda total, slot: total + _discount(slot))
    judged = users.join(targets.groupBy("user_id").count(), "user_id", "inner")
    return judged.select("arm", "user_id", *(value.cast("double").alias(name) for name, value in sums.items()))


def by_bucket(users: DataFrame, buckets: int) -> DataFrame:
    """A user falls in the same bucket in every arm, so arms that share users are compared in pairs."""
    sums = [F.sum(name).alias(name) for name in users.columns if name not in ("arm", "user_id")]
    bucket = F.pmod(F.xxhash64("user_id"), F.lit(buckets)).alias("bucket")
    return users.groupBy("arm", bucket).agg(F.count("*").alias("users"), *sums).fillna(0)


def _discount(slot: Column) -> Column:
    return 1 / F.log2(slot + 1)


def ranked_from_one(rows: DataFrame, arm: str, ranked: bool, k: int | None) -> DataFrame:
    """Give rows this arm unless they have one, and ranks from 1 up to ``k``."""
    from_zero = ranked and not rows.where(F.col("rank") == 0).isEmpty()
    rows = rows.withColumns({"arm": F.coalesce("arm", F.lit(arm)), "rank": F.col("rank") + int(from_zero)})
    return rows.where(F.col("rank") <= k) if k else rows


def longest_list(shown: DataFrame) -> int | None:
    """Give the highest rank, or None for rows without ranks."""
    longest: int | None = shown.agg(F.max("rank").cast("int")).collect()[0][0]
    return longest


def of_arm(rows: DataFrame, arm: str) -> DataFrame:
    return rows.where(F.col("arm") == arm)
