"""The lake's tables as Spark reads and writes them."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from tailwise.jobs.lake import Lake, predicate


class SparkTables:
    def __init__(self, spark: SparkSession, lake: Lake) -> None:
        self.spark, self._lake = spark, lake

    def read(self, table: str, version: int | None = None) -> DataFrame:
        options = {} if version is None else {"versionAsOf": version}
        return self.spark.read.format("delta").options(**options).load(self._lake.path(table))

    def read_if_any(self, table: str) -> DataFrame | None:
        version = self._lake.version(table)
        return None if version is None else self.read(table, version)

    def append(self, table: str, rows: DataFrame) -> None:
        rows.write.format("delta").mode("append").save(self._lake.path(table))

    def replace(self, table: str, rows: DataFrame, column: str, key: str, *partitions: str) -> int | None:
        """In one commit, replace the rows that have ``key`` in ``column``. Returns the table's version."""
        writer = rows.select(F.lit(key).alias(column), "*").write.format("delta").partitionBy(column, *partitions)
        if self._lake.version(table) is not None:
            writer = writer.mode("overwrite").option("replaceWhere", predicate(**{column: key}))
        writer.save(self._lake.path(table))
        return self._lake.version(table)
