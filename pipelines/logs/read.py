"""A log's rows as text cells, numbered in the order of the input."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.files import Log
from tailwise.pipelines.logs.layout import Layout, Steps
from tailwise.pipelines.logs.text import copy_plain
from tailwise.pipelines.ordering import sum_before
from tailwise.pipelines.settings import ROLES, InputSettings
from tailwise.pipelines.storage import for_spark, literal_path

_BROKEN = "_tailwise_broken"
_TASK_SHIFT = 33


@contextmanager
def readable() -> Iterator[None]:
    """Around the first full read of a log: a file or a time pattern that Spark cannot use is the user's to mend."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if file := re.search(r"FAILED_READ_FILE.*?((?:file|s3a):\S+?)\.?\s", str(error)):
            raise InputError(f"cannot read {file[1]}: it is cut short, damaged, or unlike the other files") from error
        if re.search("DATETIME_PATTERN|Illegal pattern|Unknown pattern", str(error)):
            raise InputError("input.time_format is not a Spark datetime pattern, such as dd/MM/yyyy HH:mm") from error
        raise


def plain_log(log: Log, layout: Layout, settings: InputSettings, scratch: Path) -> Log:
    """The log itself, or a copy below ``scratch`` if Spark cannot read it as it is."""
    if log.format not in ("text", "json") or (settings.encoding == "utf-8" and not layout.multiline):
        return log
    root = scratch / f"plain-{uuid.uuid4().hex}"
    copies = {file: root / str(file.relative_to(log.root)) for file in log.files}
    for file, copy in copies.items():
        copy_plain(file, copy, settings, layout.separator if layout.multiline else None)
    return Log(log.format, root, list(copies.values()))


def read_cells(
    spark: SparkSession, log: Log, layout: Layout, version: int | None = None, longest: int | None = None
) -> DataFrame:
    """Read a text column per role, ``raw``, ``fault`` (why the row has no cells) and where the row came from.

    A time that the log holds as a timestamp stays one. ``version`` pins a Delta table, and ``longest`` limits a line.
    """
    paths = [literal_path(file) for file in log.files]
    if log.format in ("text", "json"):
        rows = spark.read.text(paths)
        raw = F.make_valid_utf8("value")
        blank = re.escape(f'{layout.separator or ""}"\xa0\x1a')  # a spreadsheet saves an empty row as its separators
        rows = _placed(rows.where(F.col("value").rlike(rf"[^\s{blank}]") & ~raw.isin(sorted(layout.headers))), "value")
        parsed, fields = _parsed(raw, layout, log.format)
        rows = rows.withColumn("cells", parsed)
        cells = {role: reduce(getitem, steps, F.col("cells")) for role, steps in fields.items()}
        broken = "not a JSON object" if log.format == "json" else f"not {len(layout.names)} fields"
        fault = F.when(~F.is_valid_utf8("value"), "not UTF-8")
        if longest:
            fault = fault.when((F.octet_length("value") > longest) & (F.length("value") > longest), "line too long")
            raw = F.substring(raw, 1, longest)
        fault = fault.when(F.col("cells")[_BROKEN].isNotNull(), broken)
    else:
        if log.format == "delta":
            pinned = {} if version is None else {"versionAsOf": version}
            rows = spark.read.format("delta").options(**pinned).load(for_spark(log.root))
        else:
            rows = spark.read.option("basePath", for_spark(log.root)).parquet(*paths)
        rows = _placed(rows, *(_field(layout.steps(name)).alias(role) for role, name in layout.columns.items()))
        cells = {role: F.col(role) for role in layout.columns}
        raw = F.to_json(F.struct(*(F.col(role).alias(name) for role, name in layout.columns.items())))
        fault = F.lit(None)
    columns = {role: cells.get(role, F.lit(None)).cast("string") for role in (*ROLES, *layout.roles)}
    if dict(rows.dtypes).get("time") in ("timestamp", "timestamp_ntz", "date"):
        columns["time"] = cells["time"].cast("timestamp")
    columns |= {"raw": raw, "fault": fault.cast("string")}
    return rows.select(*(column.alias(name) for name, column in columns.items()), "uri", "block", "serial")


def _placed(rows: DataFrame, *columns: Column | str) -> DataFrame:
    """Add where each row came from, in a step of its own: Spark computes all that stands beside a serial number."""
    return rows.select(
        *columns,
        F.col("_metadata.file_path").alias("uri"),
        F.col("_metadata.file_block_start").alias("block"),
        F.monotonically_increasing_id().alias("serial"),
    )


def number_rows(rows: DataFrame, root: Path, original: Path | None = None) -> DataFrame:
    """Replace ``uri``, ``block`` and ``serial`` by the file's names, the row's number in it and its position in all.

    Spark reads blocks of files in any order, but the rows of one block in theirs. ``rows`` must be held, so that
    both passes see the same serial numbers. If ``root`` holds a copy, the files are named as in the ``original``.
    """
    blocks = rows.groupBy("uri", "block").agg(F.min("serial").alias("first"), F.count("*").alias("n"))
    uri = F.regexp_replace(F.regexp_replace("uri", "^file:/+", "/"), "^s3a:", "s3:")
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
    numbered = rows.join(F.broadcast(starts.localCheckpoint()), own, "inner").withColumns(
        {"source_row": F.col("serial") + F.col("in_file") + 1, "position": F.col("serial") + F.col("in_log")}
    )
    return numbered.drop("uri", "block", "serial", "first", "n", "in_file", "in_log")


def _parsed(line: Column, layout: Layout, kind: str) -> tuple[Column, dict[str, Steps]]:
    """A struct of a line's cells, and each role's field in it.

    Lines are read whole and then parsed, so that a rejected row keeps its text and no row can swallow another.
    """
    options = {"columnNameOfCorruptRecord": _BROKEN}
    if kind == "json":
        fields = {role: layout.steps(name) for role, name in layout.columns.items()}
        return F.from_json(line, _struct([*fields.values(), (_BROKEN,)]), options), fields
    names = [f"c{index}" for index in range(len(layout.names))]
    if layout.separator == " ":
        line = F.regexp_replace(F.trim(line), " +", " ")
    options |= {"sep": str(layout.separator).replace("\\", "\\\\"), "escape": '"', "ignoreLeadingWhiteSpace": "true"}
    cells = F.from_csv(line, ", ".join(f"{name} string" for name in [*names, _BROKEN]), options)
    return cells, {role: (names[index],) for role, index in layout.roles.items()}


def _struct(fields: list[Steps]) -> StructType:
    """Make a struct with text at the end of each path."""
    below = {name: [steps[1:] for steps in fields if steps[0] == name and steps[1:]] for name, *_ in fields}
    return StructType([StructField(name, _struct(rest) if rest else StringType()) for name, rest in below.items()])


def _field(steps: Steps) -> Column:
    return F.col(".".join("`" + name.replace("`", "``") + "`" for name in steps))
