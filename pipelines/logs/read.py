"""A log's rows as text cells, numbered in the order of the input."""

import re
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, Observation, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.cells import as_cells, of_folder
from tailwise.pipelines.logs.columnar import copy_columns
from tailwise.pipelines.logs.fields import Steps
from tailwise.pipelines.logs.files import Log
from tailwise.pipelines.logs.layout import LogLayout
from tailwise.pipelines.logs.lines import line_values
from tailwise.pipelines.logs.text import copy_plain
from tailwise.pipelines.materializing import hold
from tailwise.pipelines.ordering import sum_before
from tailwise.pipelines.settings import ROLES, InputSettings
from tailwise.pipelines.storage import FROM_SPARK, SPARK_STORES, for_spark, literal_path

_TASK_SHIFT = 33


@contextmanager
def readable() -> Iterator[None]:
    """Around the first full read of a log: a file or a time pattern that Spark cannot use is the user's to mend."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if file := re.search(rf"FAILED_READ_FILE.*?((?:file:|{'|'.join(SPARK_STORES)})\S+?)\.?\s", str(error)):
            raise InputError(f"cannot read {file[1]}: it is cut short, damaged, or unlike the other files") from error
        if re.search("DATETIME_PATTERN|Illegal pattern|Unknown pattern", str(error)):
            raise InputError("input.time_format is not a Spark datetime pattern, such as dd/MM/yyyy HH:mm") from error
        raise


def plain_log(log: Log, layout: LogLayout, settings: InputSettings, scratch: Path) -> Log:
    """Give the log itself, or a copy below ``scratch`` if Spark cannot read it as it is."""
    root = scratch / f"plain-{uuid.uuid4().hex}"
    copies = {file: root / log.name(file) for file in log.files}
    if layout.foreign:
        for file, copy in copies.items():
            copy_columns(file, log.format, layout.stored[log.name(file)].names, copy)
        return Log("parquet", root, list(copies.values()))
    if log.format not in ("text", "json") or (settings.encoding == "utf-8" and not layout.multiline):
        return log
    joined = set(log.files) - layout.stray_quotes if layout.multiline else set()
    continued = sum(
        copy_plain(file, copy, settings, layout.separator if file in joined else None) for file, copy in copies.items()
    )
    return Log(log.format, root, list(copies.values()), continued=continued)


def read_cells(
    spark: SparkSession,
    log: Log,
    layout: LogLayout,
    version: int | None = None,
    longest: int | None = None,
    skipped: Observation | None = None,
) -> DataFrame:
    """Read a text column per role, ``raw``, ``fault`` (why the row has no cells) and where the row came from.

    A time that the log holds as a timestamp stays one. ``version`` pins a Delta table, and ``longest`` limits a line.
    ``skipped`` counts the ``lines`` of text that are blank or headers.
    """
    in_folders = {role: of_folder(n, layout.folders[n]) for role, n in layout.columns.items() if role not in layout.own}
    origin = F.col("_metadata.file_path").alias("uri"), F.col("_metadata.file_block_start").alias("block")
    if log.format in ("text", "json"):
        lines = spark.read.text(list(map(literal_path, log.files))).select("value", *origin)
        parts = [line_values(lines, layout, longest, skipped)]
    else:
        values = [_field(layout.steps(name)).alias(role) for role, name in layout.own.items()]
        values.append(F.lit(None).cast("string").alias("fault"))
        parts = [table.select(*values, *origin) for table in _tables(spark, log, layout, version)]
    parts = [as_cells(part.withColumns(in_folders), layout) for part in parts]
    if len({dict(part.dtypes).get("time") for part in parts}) > 1:
        parts = [part.withColumn("time", F.col("time").cast("string")) for part in parts]
    # The serial number is a step of its own, as Spark computes all that stands beside one.
    rows = reduce(DataFrame.unionByName, parts).withColumn("serial", F.monotonically_increasing_id())
    lacking = {role: F.lit(None).cast("string") for role in ROLES if role not in layout.roles}
    if "sequence" in lacking and "time" in layout.roles.keys() - layout.lists.keys() - layout.cut.keys():
        lacking["sequence"] = F.col("element").cast("string")  # or a repeat within a list would be a duplicate
    raw = F.to_json(F.struct(*(F.col(role).alias(name) for role, name in layout.columns.items())))
    return rows.withColumns(lacking | ({} if "raw" in rows.columns else {"raw": raw}))


def count_input(spark: SparkSession, log: Log, layout: LogLayout, version: int | None = None) -> int:
    """Count a log's lines, or a table's rows, with nothing parsed."""
    if layout.lines is not None:
        return layout.lines
    if log.format in ("text", "json"):
        return spark.read.text(list(map(literal_path, log.files))).count() + log.continued
    return sum(table.count() for table in _tables(spark, log, layout, version))


def _tables(spark: SparkSession, log: Log, layout: LogLayout, version: int | None) -> list[DataFrame]:
    """Read the files that store the wanted columns alike as one table. No other column is looked at."""
    if log.format == "delta":
        pinned = {} if version is None else {"versionAsOf": version}
        return [spark.read.format("delta").options(**pinned).load(for_spark(log.root))]
    if not layout.stored:  # some files of a Delta table
        return [spark.read.option("basePath", for_spark(log.root)).parquet(*map(literal_path, log.files))]
    alike = defaultdict(list)
    for file in log.files:
        alike[layout.stored[log.name(file)]].append(literal_path(file))
    return [spark.read.load(paths, log.format, from_arrow_schema(schema)) for schema, paths in alike.items()]


def number_rows(rows: DataFrame, root: Path, original: Path | None = None) -> DataFrame:
    """Replace ``uri``, ``block`` and ``serial`` by the file's names, the row's number in it and its position in all.

    Spark reads blocks of files in any order, but the rows of one block in theirs. ``rows`` must be held, so that
    both passes see the same serial numbers. If ``root`` holds a copy, the files are named as in the ``original``.
    """
    blocks = rows.groupBy("uri", "block").agg(F.min("serial").alias("first"), F.count("*").alias("n"))
    uri = F.col("uri")
    for pattern, replacement in FROM_SPARK:
        uri = F.regexp_replace(uri, pattern, replacement)
    name = F.substring(F.url_decode(F.replace(uri, F.lit("+"), F.lit("%2B"))), len(str(root).rstrip("/")) + 2, 2**30)
    source = F.concat(F.lit(f"{str(original or root).rstrip('/')}/"), name)
    starts = blocks.withColumns({"source": source, "source_name": name}).select(
        "first",
        "n",
        "source",
        "source_name",
        (sum_before("n", ["block"], ["source"]) - F.col("first")).alias("in_file"),
        (sum_before("n", ["source", "block"]) - F.col("first")).alias("in_log"),
    )
    # A serial number starts with its task's, and finds its block far faster than the file's name would.
    serial, first = F.col("serial"), F.col("first")
    own = (F.shiftright(serial, _TASK_SHIFT) == F.shiftright(first, _TASK_SHIFT)) & (serial - first).between(
        0, F.col("n") - 1
    )
    numbered = rows.join(F.broadcast(hold(starts)), own, "inner").withColumns(
        {"source_row": F.col("serial") + F.col("in_file") + 1, "position": F.col("serial") + F.col("in_log")}
    )
    return numbered.drop("uri", "block", "serial", "first", "n", "in_file", "in_log")


def _field(steps: Steps) -> Column:
    return F.col(".".join("`" + name.replace("`", "``") + "`" for name in steps))
