"""Another system's scores of (user, item) pairs."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines import schemas


def given_scores(rows: DataFrame, scores_id: str, ranked: bool) -> DataFrame:
    """Make ``given_scores`` of parsed rows, whose ``sequence`` holds a rank or whose ``weight`` holds a score."""
    scored = rows.withColumn("score", -F.col("sequence") if ranked else F.col("weight")).dropna(subset="score")
    pairs = F.collect_list(F.struct("item_id", "score")).alias("pairs")
    by_user = scored.repartition("user_id").groupBy("user_id").agg(pairs)
    lists = {"scores_id": F.lit(scores_id), "item_ids": F.col("pairs.item_id"), "scores": F.col("pairs.score")}
    return schemas.conform(by_user.withColumns(lists), schemas.GIVEN_SCORES)


def sizes(scores: DataFrame) -> list[int]:
    """Count the pairs, the users, and the pairs of the median user."""
    pairs = F.size("scores")
    counts = scores.agg(F.sum(pairs), F.count("*"), F.percentile_approx(pairs, 0.5)).collect()[0]
    return [int(value or 0) for value in counts]
