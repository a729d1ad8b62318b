"""Computing a table once, for several passes over it."""

import uuid

from pyspark.sql import DataFrame


def held(rows: DataFrame) -> DataFrame:
    """For tables that grow with the log. They go to Parquet in the session's warehouse folder, which is scratch.

    A pass then reads only its own columns, and nothing competes for the heap, as a checkpoint's rows would.
    """
    spark = rows.sparkSession
    folder = f"{spark.conf.get('spark.sql.warehouse.dir')}/held/{uuid.uuid4().hex}"
    rows.write.option("compression", "lz4_raw").parquet(folder)
    return spark.read.schema(rows.schema).parquet(folder)
