"""Finding the rows that belong to some users."""

import json
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F


class Match(NamedTuple):
    """Some ids, and the condition under which a ``stored`` row belongs to a ``given`` one."""

    given: DataFrame
    condition: Column

    def counts(self, rows: DataFrame) -> dict[str | None, int]:
        """Count the rows that match, by their ``user_id`` if they have one."""
        found = rows.alias("stored").join(self.given.alias("given"), self.condition, "left_semi")
        owner = F.col("user_id") if "user_id" in rows.columns else F.lit(None).cast("string")
        return dict(map(tuple, found.groupBy(owner.alias("owner")).count().collect()))


def by_id(spark: SparkSession, users: list[str]) -> Match:
    """Match rows by their ``user_id``."""
    return Match(spark.createDataFrame(pa.table({"user_id": users})), F.col("stored.user_id") == F.col("given.user_id"))


def in_raw_text(spark: SparkSession, users: list[str]) -> Match:
    """Match rejected rows, which have only their text, if it holds an id as a word, in any spelling of CSV or JSON."""
    spelt = spark.createDataFrame(pa.table({"user_id": sorted(set().union(*map(_spellings, users)))}))
    quoted = F.regexp_replace("given.user_id", r"([^\p{L}\p{N}])", r"\\$1")
    word = F.concat(F.lit(r"(?<![\p{L}\p{N}])"), quoted, F.lit(r"(?![\p{L}\p{N}])"))
    return Match(spelt, F.col("stored.raw").contains(F.col("given.user_id")) & F.regexp_like("stored.raw", word))


def _spellings(user: str) -> set[str]:
    return {user, user.replace('"', '""'), *(json.dumps(user, ensure_ascii=only)[1:-1] for only in (False, True))}
