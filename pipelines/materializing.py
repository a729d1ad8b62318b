"""Storing a table: once for several passes over it, or under a key beside others."""

import uuid

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines.storage import SPARK_STORES

SCRATCH_KEY = "spark.tailwise.scratch"
"""The Spark property that names a folder which all executors can write."""
_QUICKLY = {
    "compression": "lz4_raw",
    **{f"parquet.enable.dictionary#{name}": "false" for name in ("user_id", "item_id", "serial", "position")},
    **{f"parquet.column.statistics.enabled#{name}": "false" for name in ("user_id", "item_id", "uri")},
}


def materialize(rows: DataFrame) -> DataFrame:
    """Write a table that grows with the log to Parquet in the scratch folder, and read it from there.

    A pass then reads only its own columns, and nothing competes for the heap, as a checkpoint's rows would.
    """
    spark = rows.sparkSession
    scratch = spark.conf.get(SCRATCH_KEY, None) or spark.conf.get("spark.sql.warehouse.dir")
    folder = f"{scratch}/materialized/{uuid.uuid4().hex}"
    if folder.startswith(SPARK_STORES):  # Delta writes in place; Parquet's commit copies each file to rename it
        rows.write.format("delta").save(folder)
        return spark.read.format("delta").load(folder)
    rows.write.options(**_QUICKLY).parquet(folder)
    return spark.read.schema(rows.schema).parquet(folder)


def hold(rows: DataFrame) -> DataFrame:
    """Compute a small table once. On a cluster it is materialized, since a checkpoint is lost with its executor.

    Spark does not know a checkpoint's size. Before a join with the log, broadcast it, or use ``materialize`` instead.
    """
    master = str(rows.sparkSession.conf.get("spark.master"))
    return rows.localCheckpoint() if master.partition("[")[0] == "local" else materialize(rows)


def keyed(rows: DataFrame, column: str, key: str) -> DataFrame:
    """Put a column in front that holds the same key in every row."""
    return rows.select(F.lit(key).alias(column), "*")
