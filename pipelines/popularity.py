"""Counts per item, and the propensities that follow from them."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines import schemas
from tailwise.pipelines.materializing import hold
from tailwise.pipelines.ordering import total_before
from tailwise.pipelines.settings import PropensitySettings


def item_popularity(events: DataFrame, items: DataFrame) -> DataFrame:
    """A row for each item of a split dataset, numbered from 0 in the order of the lake's own indices."""
    return schemas.conform(renumbered(part_counts(events, "item_id"), items), schemas.ITEM_POPULARITY)


def part_counts(events: DataFrame, item: str) -> DataFrame:
    """Count each item's events in each part."""
    names = {"count": schemas.TRAIN, "validation_count": schemas.VALIDATION, "test_count": schemas.TEST}
    own = F.least("part", F.lit(schemas.TEST))  # what was taken at random is held out too
    return events.groupBy(item).agg(*(F.count_if(own == part).alias(name) for name, part in names.items()))


def renumbered(counts: DataFrame, items: DataFrame) -> DataFrame:
    """Give some of the lake's items an ``item_index`` from 0, in the order of the lake's own."""
    counts = counts.join(items.select("item_id", F.col("item_index").alias("stable")), "item_id", "inner")
    return total_before(hold(counts), "stable", F.lit(1), "item_index")


def unsplit(counts: DataFrame) -> DataFrame:
    """Make rows of ``item_popularity`` of weighted counts, of which nothing is held out."""
    whole = {"count": F.round("count"), "validation_count": F.lit(0), "test_count": F.lit(0)}
    return schemas.conform(counts.withColumns(whole), schemas.ITEM_POPULARITY)


def recounted(items: DataFrame, counts: DataFrame, at_least: bool = False) -> DataFrame:
    """The items with ``counts`` in place of their own, or with the larger of the two."""
    joined = items.join(counts.withColumnRenamed("count", "other"), "item_id", "left")
    return joined.withColumn("count", F.greatest("other", "count" if at_least else F.lit(0))).drop("other")


def propensities(popularity: DataFrame, settings: PropensitySettings, with_cold: bool = True) -> DataFrame:
    """θ⁺ and θ⁻ of DCR Eq. 25, and the IPS weights, from each item's ``count``.

    Without ``with_cold``, items with no event have no say in the cap, as a model must not know how many there are.
    """
    floored = F.greatest("count", F.lit(1))
    capping = F.when(F.lit(with_cold) | (F.col("count") > 0), 1 / floored)
    whole = popularity.agg(
        F.max(floored).alias("most"),
        F.coalesce(F.percentile(capping, settings.ips_cap_quantile), F.lit(1)).alias("cap"),
    )
    most, cap = F.col("most"), F.col("cap") * F.col("most")
    capped = F.least(most / floored, cap)
    columns = {
        "positive": F.greatest((floored / most) ** settings.positive_exponent, F.lit(settings.positive_floor)),
        "negative": F.greatest(
            (1 - F.col("count") / most) ** settings.negative_exponent, F.lit(settings.negative_floor)
        ),
        "ips": (most / floored) ** settings.ips_exponent,
        "ips_c": capped**settings.ips_exponent,
        "ips_cn": (capped / cap) ** settings.ips_exponent,
    }
    return schemas.widened(popularity.crossJoin(F.broadcast(whole)).withColumns(columns), schemas.PROPENSITIES)
