"""The lists that were served, beside the impressions and the events that came of them."""

import math
from collections.abc import Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines.materializing import materialize
from tailwise.pipelines.reactions import PAIR


def slots(served: DataFrame) -> DataFrame:
    """Give a row for each slot of the table ``served``, with its ``item_id``, ``rank`` and ``propensity``."""
    rows = served.select("*", F.posexplode("item_ids").alias("place", "item_id"))
    own = {"rank": F.col("place") + 1, "propensity": F.get("propensities", F.col("place"))}
    return rows.withColumns(own).drop("place", "item_ids", "propensities")


def explored(served: DataFrame) -> DataFrame:
    """Give the slots that were drawn at random, as impressions. A draw that was served again counts once."""
    rows = slots(served.where(F.col("propensities").isNotNull())).dropna(subset=["user_id", "propensity"])
    first = F.min(F.struct("time", "rank", "propensity")).alias("first")
    rows = rows.groupBy("run_id", *PAIR).agg(first, F.collect_list("list_id").alias("list_ids"))
    return rows.select(*PAIR, F.col("first.time").alias("event_time"), "first.rank", "first.propensity", "list_ids")


def by_list_id(impressions: DataFrame, served: DataFrame) -> tuple[DataFrame, DataFrame]:
    """Fill in the ranks and propensities of the impressions that name a served list. Give those, and the others."""
    named = materialize(served.join(impressions, "list_id", "left_semi"))
    own = slots(named).select("list_id", "item_id", F.col("rank").alias("slot"), F.col("propensity").alias("drawn"))
    known, others = (impressions.join(named, "list_id", how) for how in ("left_semi", "left_anti"))
    return _filled(known.join(own, ["list_id", "item_id"], "left")), others


def first_time(impressions: DataFrame, since: float) -> float:
    """Give the earliest of the impressions' Unix times from ``since`` on, or infinity."""
    return float(impressions.where(_seconds() >= since).agg(F.min(_seconds())).collect()[0][0] or math.inf)


def while_live(since: float, start: float | None, end: float | None, test: int, low: float, high: float) -> Column:
    """Tell whether an impression falls into a stretch of time, and its user into a range of a test's places.

    With no ``start``, it is those whose time tells nothing: they have none, or one before ``since``.
    """
    told = F.coalesce(_seconds() >= since, F.lit(False))
    during = ~told if start is None else told & (_seconds() >= start) & (_seconds() < (end or math.inf))
    return during & (hash_point(test) >= low) & (hash_point(test) < high)


def by_time(impressions: DataFrame, live: Sequence[tuple[Column, DataFrame, float]]) -> DataFrame:
    """Fill in ranks and propensities from lists, which come with when they were live and how much they explored.

    Only explored slots become reactions, so a propensity is the item's probability given that the slot was explored.
    """
    slot, drawn = F.col("rank").alias("slot"), F.when(F.col("explored"), F.col("probability"))
    listed = (
        lists.select(F.lit(number).alias("live"), *PAIR, slot, (drawn / explore).alias("drawn"))
        for number, (_, lists, explore) in enumerate(live)
    )
    rows = impressions.withColumn("live", F.coalesce(*(F.when(own[0], number) for number, own in enumerate(live))))
    return _filled(rows.join(reduce(DataFrame.unionByName, listed), ["live", *PAIR], "left").drop("live"))


def _seconds() -> Column:
    return F.col("event_time").cast("double")


def hash_point(test: int) -> Column:
    """Place each user between 0 and 1. Those below a test's share are in its challenger's arm."""
    digits = F.substring(F.sha2(F.concat(F.lit(f"{test}:"), F.col("user_id")), 256), 1, 8)
    return F.conv(digits, 16, 10).cast("double") / 2**32


def with_outcomes(served: DataFrame, events: DataFrame, hours: float, outcomes: Sequence[str]) -> DataFrame:
    """Give the slots of some served lists as rows for an audit, with some ``outcomes`` that add up per user.

    ``reactions`` are the events that name a list and one of its items. ``events`` are all of a user's, from their
    first list until so many ``hours`` after anyone's last.
    """
    rows = slots(served.dropna(subset="user_id"))
    named = events.dropna(subset="list_id").select("list_id", "item_id").distinct().withColumn("reactions", F.lit(1.0))
    rows = rows.join(named, ["list_id", "item_id"], "left")
    if "events" in outcomes:
        firsts = rows.groupBy("arm", "user_id").agg(F.min(F.struct("time", "list_id", "rank")).alias("first"))
        end = served.agg(F.max("time").cast("double")).collect()[0][0] + 3600 * hours
        later = firsts.join(events, "user_id").where(F.col("event_time") >= F.col("first.time"))
        counts = later.where(F.col("event_time").cast("double") <= end).groupBy("first.list_id", "first.rank")
        rows = rows.join(counts.agg(F.count("*").cast("double").alias("events")), ["list_id", "rank"], "left")
    own = (F.coalesce(name, F.lit(0.0)).alias(f"outcome{place}") for place, name in enumerate(outcomes))
    return materialize(rows.select("arm", *PAIR, "rank", *own))


def of_test(served: DataFrame, test: int | None) -> DataFrame:
    """Keep the lists of one test, or with None all."""
    return served if test is None else served.where(F.col("test") == test)


def _filled(rows: DataFrame) -> DataFrame:
    filled = {"rank": F.coalesce("rank", "slot"), "propensity": F.coalesce("propensity", "drawn")}
    return materialize(rows.withColumns(filled).drop("slot", "drawn"))
