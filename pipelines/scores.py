"""Another system's scores of (user, item) pairs."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines import schemas
from tailwise.pipelines.logs import cells
from tailwise.pipelines.settings import LOOSE_NUMBER


def given_scores(rows: DataFrame, scores_id: str, ranked: bool) -> DataFrame:
    """Make ``given_scores`` of parsed rows, whose ``sequence`` holds a rank or whose ``weight`` holds a score."""
    scored = rows.withColumn("score", -F.col("sequence") if ranked else F.col("weight")).dropna(subset="score")
    pairs = F.collect_list(F.struct("item_id", "score")).alias("pairs")
    by_user = scored.repartition("user_id").groupBy("user_id").agg(pairs)
    lists = {"scores_id": F.lit(scores_id), "item_ids": F.col("pairs.item_id"), "scores": F.col("pairs.score")}
    return schemas.conform(by_user.withColumns(lists), schemas.GIVEN_SCORES)


def respelt(rows: DataFrame, known: DataFrame, column: str) -> DataFrame:
    """Give an unknown id the spelling of the one known id that differs from it only in case, zeros or ``.0``."""
    loose, ids = F.regexp_replace(F.lower(column), LOOSE_NUMBER, "$1").alias("key"), rows.select(column).distinct()
    twins = (
        known.join(ids, column, "left_anti").groupBy(loose).agg(F.min(column).alias("spelt"), F.count("*").alias("n"))
    )
    twins = ids.join(known, column, "left_anti").select(column, loose).join(twins.where("n = 1"), "key")
    return cells.respelt(rows, twins.select(column, "spelt"), column)


def unpadded(rows: DataFrame, item_ids: list[str], size: float) -> DataFrame:
    """Drop the rows with one of these items, or with a score or a distance of at least this size."""
    return rows.where(~F.col("item_id").isin(item_ids) & ~F.coalesce(F.abs("weight") >= size, F.lit(False)))


def orders(rows: DataFrame) -> tuple[int, int]:
    """Count the users whose first rank has a higher score than their last, and those whose has a lower one."""
    lead = (F.min_by("weight", "sequence") - F.max_by("weight", "sequence")).alias("lead")
    leads = rows.dropna(subset="weight").groupBy("user_id").agg(lead)
    agreeing, opposed = leads.agg(F.count_if(F.col("lead") > 0), F.count_if(F.col("lead") < 0)).collect()[0]
    return agreeing, opposed


def overlap(rows: DataFrame, known: DataFrame, column: str) -> tuple[int, int, int, list[str], list[str]]:
    """Count the rows' ids, the known ones and those in both, and give a few that only the one or the other has."""
    ours, theirs = (own.select(column, F.lit(True).alias(name)) for own, name in ((rows, "ours"), (known, "theirs")))
    both = ours.distinct().join(theirs, column, "outer")
    counts = F.count("ours"), F.count("theirs"), F.count_if(F.col("ours") & F.col("theirs"))
    only = (F.when(F.col(other).isNull(), F.col(column)) for other in ("theirs", "ours"))
    examples = (F.array_distinct(F.array_compact(F.array(F.min(own), F.max(own)))) for own in only)
    ids, logged, shared, only_ours, only_logged = both.agg(*counts, *examples).collect()[0]
    return ids, logged, shared, only_ours, only_logged


def sizes(scores: DataFrame) -> list[int]:
    """Count the pairs, the users, and the pairs of the median user."""
    pairs = F.size("scores")
    counts = scores.agg(F.sum(pairs), F.count("*"), F.percentile_approx(pairs, 0.5)).collect()[0]
    return [int(value or 0) for value in counts]
