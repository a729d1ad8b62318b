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


def sizes(scores: DataFrame) -> dict[str, int]:
    """Count the pairs, the users, and the pairs of the median user."""
    pairs = F.size("scores")
    counts = F.sum(pairs).alias("rows"), F.count("*").alias("users"), F.percentile_approx(pairs, 0.5).alias("per_user")
    return {name: int(value or 0) for name, value in scores.agg(*counts).collect()[0].asDict().items()}
