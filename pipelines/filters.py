"""Which events count as positives of a dataset."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines.materializing import hold, materialize
from tailwise.pipelines.settings import DISLIKES, STAR_SCALES, FilterSettings, WorthSettings

_BUCKETS = 1 << 15
ORDER = ("event_time", "sequence", "position")
"""Events are ordered by time, then by the log's sequence column, then by their position in the input."""


def positives(events: DataFrame, settings: FilterSettings) -> DataFrame:
    """Keep the positives. A label or a weight of 0 is never one; with a threshold, nor is an event with no value."""
    taken = of_types(events, settings).where(F.coalesce(F.col("label"), F.lit(True)))
    taken = taken.where(F.coalesce(F.col("weight") > 0, F.lit(True)))
    taken = taken if settings.min_weight is None else taken.where(F.col("weight") >= settings.min_weight)
    return taken if settings.min_rating is None else taken.where(F.col("rating") >= settings.min_rating)


def dislikes(events: DataFrame, settings: FilterSettings) -> DataFrame:
    """Keep the events that speak against their item: a label of 0, a return, a low rating, or a type that says so."""
    against = ~F.col("label") | (F.col("weight") < 0) | F.lower("event_type").isin(*DISLIKES)
    if settings.min_rating is not None:
        against |= F.col("rating") < settings.min_rating
    elif events.agg(F.max("rating")).collect()[0][0] in STAR_SCALES:
        against |= F.col("rating") <= 1
    return events.where(against).select("user_id", "item_id", "event_time")


def with_worth(events: DataFrame, settings: WorthSettings) -> DataFrame:
    """Add how much each event counts, as ``worth``."""
    worth = F.coalesce(F.log2(1 + F.col("weight")) if settings.scale == "log" else F.col("weight"), F.lit(1.0))
    for name, factor in settings.by_type.items():
        worth = worth * F.when(F.lower("event_type") == name.lower(), factor).otherwise(1.0)
    return events.withColumn("worth", worth)


def with_hashed_baskets(events: DataFrame) -> DataFrame:
    """Make each order's id a number, which is 0 for an event that has none."""
    return events.withColumn("basket", F.when(F.col("basket").isNotNull(), F.xxhash64("basket")).otherwise(0))


def of_types(rows: DataFrame, settings: FilterSettings) -> DataFrame:
    return rows.where(is_of_types(settings))


def is_of_types(settings: FilterSettings) -> Column:
    """Tell whether a row has one of the types that are named, or with none named, any but a dislike's."""
    if settings.event_types is None:
        return ~F.coalesce(F.lower("event_type").isin(*DISLIKES), F.lit(False))
    return F.lower("event_type").isin([name.lower() for name in settings.event_types])


def bots(events: DataFrame, settings: FilterSettings) -> DataFrame:
    """Give ``user_id`` and ``count`` of the users past the limit. There is at most one per limit's worth of events.

    Buckets of users are counted first, with next to no shuffle. Only a bucket past the limit can hold such a user.
    """
    past = F.col("count") > settings.max_user_events
    users = events.select("user_id", F.pmod(F.xxhash64("user_id"), F.lit(_BUCKETS)).alias("bucket"))
    full = users.groupBy("bucket").count().where(past)
    return hold(users.join(F.broadcast(full), "bucket", "left_semi").groupBy("user_id").count().where(past))


def apply_repeat_policy(events: DataFrame, settings: FilterSettings) -> DataFrame:
    if settings.repeats == "keep":
        return events
    pick = F.min_by if settings.repeats == "first" else F.max_by
    kept = pick(F.struct(*events.columns), F.struct(*ORDER)).alias("kept")
    return materialize(events.groupBy("user_id", "item_id").agg(kept).select("kept.*"))


def k_core(events: DataFrame, settings: FilterSettings) -> DataFrame:
    """Drop the users and items with too few events. One pass counts both before it drops either."""
    least = {"user_id": settings.min_user_events, "item_id": settings.min_item_events}
    while True:
        scarce = {
            key: materialize(events.groupBy(key).count().where(F.col("count") < minimum).select(key))
            for key, minimum in least.items()
            if minimum > 1
        }
        if all(ids.isEmpty() for ids in scarce.values()):
            return events
        for key, ids in scarce.items():
            events = events.join(ids, key, "left_anti")
        events = materialize(events)
        if not settings.iterate:
            return events
