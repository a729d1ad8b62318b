"""An embedded Spark with Delta, on loopback only."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import SparkContext
from pyspark.sql import SparkSession

from tailwise.jobs.config import SparkSettings
from tailwise.jobs.engines.java import delta_jars, find_java

_SMALL_BYTES = 64 << 20
_PARTITION_BYTES = 16 << 20

_ALWAYS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",  # not INT96, which other readers shift
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # pandas writes nanoseconds
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
    "spark.sql.files.maxPartitionBytes": "32m",  # so that a task's hash table fits its share of the heap
    "spark.sql.autoBroadcastJoinThreshold": "64m",  # a million item ids
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.databricks.delta.properties.defaults.dataSkippingNumIndexedCols": "3",
    # Runs pin table versions, which Delta would otherwise stop serving after a week.
    "spark.databricks.delta.properties.defaults.deletedFileRetentionDuration": "interval 365 days",
    "spark.databricks.delta.properties.defaults.logRetentionDuration": "interval 365 days",
}

# On little data, time goes into loading and compiling code, in the JVM and in Spark alike.
_WHEN_SMALL = {
    "spark.driver.extraJavaOptions": (
        "-XX:TieredStopAtLevel=1 -XX:+UseParallelGC -XX:ReservedCodeCacheSize=256m "
        "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
    ),
    "spark.sql.codegen.wholeStage": "false",
}


@contextmanager
def embedded_spark(settings: SparkSettings, data_bytes: int) -> Iterator[SparkSession]:
    """A session tuned for about this much stored data. The JVM has ended when the block is left."""
    jars = delta_jars(find_java(), settings)
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", PYSPARK_PYTHON=sys.executable)
    on_interrupt = signal.getsignal(signal.SIGINT)
    with tempfile.TemporaryDirectory(prefix="tailwise-spark-", ignore_cleanup_errors=True) as scratch:
        conf = _ALWAYS | (_WHEN_SMALL if data_bytes < _SMALL_BYTES else {})
        conf |= {
            "spark.driver.memory": settings.memory,
            "spark.driver.extraClassPath": os.pathsep.join(map(str, jars)),
            "spark.sql.shuffle.partitions": str(max(os.cpu_count() or 1, data_bytes // _PARTITION_BYTES)),
            "spark.sql.warehouse.dir": scratch,
            "spark.local.dir": scratch,
        }
        try:
            spark = SparkSession.builder.master("local[*]").config(map={**conf, **settings.conf}).getOrCreate()
            signal.signal(signal.SIGINT, on_interrupt)  # PySpark's own handler calls into a connection that is busy
            yield spark
        finally:
            _end_jvm()


def _end_jvm() -> None:
    """PySpark leaves its JVM running until Python exits. The JVM stops Spark and ends when its input closes."""
    gateway = SparkContext._gateway
    if gateway is not None:
        gateway.shutdown()
        gateway.proc.stdin.close()
        gateway.proc.wait()
    SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None
    SparkSession._instantiatedSession = SparkSession._activeSession = None
