"""Another system's scores of (user, item) pairs."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines import schemas


def given_scores(rows: DataFrame, scores_id: str, ranked: bool) -> DataFrame:
    """Make rows of ``given_scores`` from parsed ones, whose ``sequence`` holds a rank and ``weight`` a score."""
    score = -F.col("sequence") if ranked else F.col("weight")
    return schemas.conform(rows.withColumns({"scores_id": F.lit(scores_id), "score": score}), schemas.GIVEN_SCORES)


def sizes(scores: DataFrame) -> dict[str, int]:
    """Count the pairs, those with no score, the users, and the pairs of the median user."""
    by_user = scores.groupBy("user_id").agg(F.count("*").alias("pairs"), F.count("score").alias("scored"))
    found = by_user.agg(
        F.sum("scored").alias("rows"),
        (F.sum("pairs") - F.sum("scored")).alias("unscored"),
        F.count_if(F.col("scored") > 0).alias("users"),
        F.percentile_approx("scored", 0.5).alias("per_user"),
    )
    return {name: int(value) for name, value in found.collect()[0].asDict().items()}
