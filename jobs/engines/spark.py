"""Spark with Delta: embedded and on loopback only, on a named master, or as ``spark-submit`` set it up."""

import logging
import os
import re
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.errors.exceptions.captured import CapturedException
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession
from pyspark.sql.utils import to_str

from tailwise.jobs.config.engines import SparkSettings
from tailwise.jobs.engines.interrupts import environment, keeping_ctrl_c
from tailwise.jobs.engines.java import delta_jars, find_java
from tailwise.jobs.engines.listening import check_listening
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.hashes import BINS
from tailwise.pipelines.materializing import SCRATCH_KEY
from tailwise.pipelines.storage import for_spark, s3_endpoint

warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # no step hands it a pandas frame

_SMALL_BYTES = 64 << 20
_PARTITION_BYTES = 16 << 20

_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": "false"}
_EMBEDDED = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost", "PYSPARK_PYTHON": sys.executable}

_JVM = "-XX:+UseParallelGC -XX:+IgnoreUnrecognizedVMOptions -XX:+UseTransparentHugePages"

_TABLE_DEFAULT = "spark.databricks.delta.properties.defaults."

_REQUIRED = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",  # not INT96, which other readers shift
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # pandas writes nanoseconds
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # or the id 007 in a folder's name becomes 7
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    # Spark's own defaults, which sites are known to change.
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.sources.partitionOverwriteMode": "static",
    "spark.sql.parquet.writeLegacyFormat": "false",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    f"{_TABLE_DEFAULT}dataSkippingNumIndexedCols": "3",
    # Runs pin table versions, which Delta would otherwise stop serving. `clean` trims the logs.
    f"{_TABLE_DEFAULT}deletedFileRetentionDuration": "interval 365 days",
    f"{_TABLE_DEFAULT}logRetentionDuration": "interval 365 days",
    f"{_TABLE_DEFAULT}enableExpiredLogCleanup": "false",
    "spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
}
"""The properties that decide results or the tables' format, and so hold against a site's defaults."""

_PREFERRED = {
    "spark.ui.showConsoleProgress": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.driver.extraJavaOptions": _JVM,
    "spark.sql.files.maxPartitionBytes": "32m",  # so that a task's hash table fits its share of the heap
    "spark.sql.autoBroadcastJoinThreshold": "64m",  # a million item ids
    "spark.sql.objectHashAggregate.sortBased.fallbackThreshold": str(BINS + 1),
    "spark.sql.codegen.aggregate.map.twolevel.enabled": "false",  # whose first level holds too few of our keys
    # No read skips by these, and Parquet would compare each row's long text byte by byte.
    **{f"spark.hadoop.parquet.column.statistics.enabled#{name}": "false" for name in ("source", "source_name")},
    "spark.databricks.delta.snapshotPartitions": "1",
}

# On little data, time goes into loading and compiling code, in the JVM and in Spark alike, and into fresh memory.
_WHEN_SMALL = {
    "spark.driver.extraJavaOptions": (
        f"{_JVM} -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:MetaspaceSize=256m -Xmn256m "
        "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
    ),
    "spark.buffer.pageSize": "1m",  # or every sort and aggregation first clears 64 MB
    "spark.sql.codegen.wholeStage": "false",
}

_DELTA = ("spark.sql.extensions", "spark.sql.catalog.spark_catalog")
_AT_START = (
    "spark.sql.extensions",
    "spark.ui.showConsoleProgress",
    "spark.python.sql.dataFrameDebugging.enabled",
    "spark.driver.extraJavaOptions",
    "spark.buffer.pageSize",
)
"""The properties that a running Spark cannot change."""


class SparkError(Exception):
    """The deepest cause of a failure in the JVM, and below it the whole report."""


def submitted() -> bool:
    """Whether ``spark-submit`` started this process, and so the JVM."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def on_cluster(settings: SparkSettings) -> bool:
    return submitted() or not (settings.master or "local").startswith("local")


@contextmanager
def spark_session(
    settings: SparkSettings, data_bytes: int, scratch: Path, s3: bool, azure: bool = False
) -> Iterator[SparkSession]:
    """Start Spark, tuned for about this much stored data. A JVM that this starts has ended when the block is left."""
    conf = _tuned(data_bytes, scratch) | (_s3() if s3 else {}) | (_azure() if azure else {})
    with ExitStack() as stack:
        if submitted():
            SparkContext._ensure_initialized()
            conf = _with_site(conf, dict(SparkConf().getAll()))
        else:
            conf |= _own_jvm(settings, scratch, s3, azure)
            stack.callback(_end_jvm)
        conf["spark.sql.warehouse.dir"] = for_spark(scratch)
        # PySpark's own handler of Ctrl-C calls into a connection that is busy.
        with keeping_ctrl_c(), environment({} if on_cluster(settings) else _EMBEDDED):
            _start_jvm({**conf, **settings.conf})
            spark = SparkSession.builder.config(map={**conf, **settings.conf}).getOrCreate()
        if submitted():
            stack.callback(spark.stop)
        _plain_tables(spark, settings)
        try:
            yield spark
        except (Py4JJavaError, CapturedException) as error:  # these can be read only while the JVM lives
            causes = re.findall(r"^(?:Caused by)?: (.+)", str(error), re.MULTILINE)
            raise SparkError("\n".join([*causes[-1:], str(error)])).with_traceback(error.__traceback__) from None


def _with_site(ours: dict[str, str], site: dict[str, str]) -> dict[str, str]:
    """Let what ``spark-submit`` was given tune Spark, but not change what is required. Its extensions are kept."""
    key = "spark.sql.extensions"
    extensions = dict.fromkeys(name.strip() for name in (*site.get(key, "").split(","), _REQUIRED[key]))
    return ours | site | _REQUIRED | {key: ",".join(filter(None, extensions))}


def _plain_tables(spark: SparkSession, settings: SparkSettings) -> None:
    """Drop a site's defaults for new tables, such as deletion vectors, which the workers' reader lacks."""
    for key in spark.conf.getAll.keys() - _REQUIRED.keys() - settings.conf.keys():
        if key.startswith(_TABLE_DEFAULT):
            spark.conf.unset(key)


def running_session() -> SparkSession | None:
    """Find the session that this process has started already, if any. A process can have only one Spark."""
    return SparkSession.active() if SparkContext._active_spark_context else None


def borrowed_session(given: SparkSession, settings: SparkSettings, data_bytes: int, scratch: Path) -> SparkSession:
    """Make a session with our settings on the caller's Spark, so that theirs stay as they are."""
    if _REQUIRED["spark.sql.extensions"] not in (given.conf.get("spark.sql.extensions", None) or ""):
        needed = " and ".join(f"{key}={_REQUIRED[key]}" for key in _DELTA)
        raise InputError(f"this program's SparkSession has no Delta; start it with Delta's jars, {needed}")
    spark = given.newSession()
    ours = _tuned(data_bytes, scratch)
    for key, value in {**{key: ours[key] for key in ours if key not in _AT_START}, **settings.conf}.items():
        spark.conf.set(key, str(value))
    _plain_tables(spark, settings)
    return spark


def side_by_side(spark: SparkSession, *steps: Callable[[], object]) -> None:
    """Run steps that do not depend on each other at once, since Spark plans each on one core. All have ended after."""
    tag = uuid.uuid4().hex

    def tagged(step: Callable[[], object]) -> None:
        spark.sparkContext.addJobTag(tag)
        step()

    with ThreadPoolExecutor() as pool:
        try:
            for ended in as_completed([pool.submit(tagged, step) for step in steps]):
                ended.result()
        except BaseException:
            with suppress(Py4JError):
                spark.sparkContext.cancelJobsWithTag(tag)
            raise


def _tuned(data_bytes: int, scratch: Path) -> dict[str, str]:
    partitions = max(os.cpu_count() or 1, data_bytes // _PARTITION_BYTES)
    sized = {"spark.sql.shuffle.partitions": str(partitions), SCRATCH_KEY: for_spark(scratch)}
    return _REQUIRED | _PREFERRED | (_WHEN_SMALL if data_bytes < _SMALL_BYTES else {}) | sized


def _own_jvm(settings: SparkSettings, scratch: Path, s3: bool, azure: bool) -> dict[str, str]:
    jars = list(map(str, delta_jars(find_java(), settings, s3, azure)))
    conf = {
        "spark.master": settings.master or "local[*]",
        "spark.app.name": "tailwise",
        "spark.driver.memory": settings.memory,
        "spark.driver.extraClassPath": os.pathsep.join(jars),
    }
    if on_cluster(settings):
        if conf["spark.master"].startswith("spark://"):
            check_listening("spark.master", conf["spark.master"].removeprefix("spark://"))
        return conf | {"spark.executor.memory": settings.memory, "spark.jars": ",".join(jars)}
    return conf | _LOOPBACK | {"spark.local.dir": str(scratch)}


def _s3() -> dict[str, str]:
    """Make S3A find credentials where the other clients do."""
    provider = "EnvironmentVariable" if "AWS_ACCESS_KEY_ID" in os.environ else "Default"
    conf = {"aws.credentials.provider": f"software.amazon.awssdk.auth.credentials.{provider}CredentialsProvider"}
    if region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        conf["endpoint.region"] = region
    if endpoint := s3_endpoint():
        conf |= {"endpoint": endpoint, "path.style.access": "true"}
    return {f"spark.hadoop.fs.s3a.{key}": value for key, value in conf.items()}


def _azure() -> dict[str, str]:
    """Make ABFS use Java's own HTTP and TLS, and read the key from each process's environment."""
    conf = {"networking.library": "JDK_HTTP_URL_CONNECTION", "ssl.channel.mode": "Default_JSSE"}
    if "AZURE_STORAGE_ACCOUNT_KEY" in os.environ:
        conf["account.key"] = "${env.AZURE_STORAGE_ACCOUNT_KEY}"
    return {f"spark.hadoop.fs.azure.{key}": value for key, value in conf.items()}


def _start_jvm(conf: Mapping[str, object]) -> None:
    """Start the JVM unless there is one. What it prints goes to the logger ``tailwise.spark``."""
    if SparkContext._gateway is not None:
        return
    reading, writing = os.pipe()

    def pass_on() -> None:
        with os.fdopen(reading, errors="replace") as lines:
            for line in lines:
                logging.getLogger("tailwise.spark").debug(line.rstrip())

    threading.Thread(target=pass_on, daemon=True).start()
    with os.fdopen(writing, "wb") as output:
        own = SparkConf(False).setAll([(key, str(to_str(value))) for key, value in conf.items()])
        SparkContext._ensure_initialized(gateway=launch_gateway(own, {"stdout": output, "stderr": output}))


def _end_jvm() -> None:
    """End the JVM, by closing its input. PySpark would leave it running until Python exits."""
    gateway = SparkContext._gateway
    if gateway is not None:
        gateway.shutdown()
        gateway.proc.stdin.close()
        gateway.proc.wait()
    SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None
    SparkSession._instantiatedSession = SparkSession._activeSession = None
