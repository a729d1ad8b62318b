"""Spark's one full read of a log."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import DataFrame, Observation, SparkSession

from tailwise.jobs.errors import JobError
from tailwise.jobs.preparation.sources import LogSource
from tailwise.pipelines.logs.columns import Roles
from tailwise.pipelines.logs.notes import on_float_id
from tailwise.pipelines.logs.parse import parse
from tailwise.pipelines.logs.read import count_input, plain_log, read_cells, readable
from tailwise.pipelines.logs.refusal import RowCounts, check_ids, check_rejects, row_counts
from tailwise.pipelines.materializing import materialize
from tailwise.pipelines.settings import InputSettings

Parser = Callable[[DataFrame, Roles, InputSettings], DataFrame]


@dataclass(frozen=True)
class Read:
    """A log's parsed rows, and how many are good."""

    rows: DataFrame
    """Cheap to read again, with ``reason`` null where they are good."""
    root: Path
    """The folder below which Spark found the files."""
    counts: RowCounts
    notes: list[str]


def read_source(
    spark: SparkSession, scratch: Path, source: LogSource, parser: Parser = parse, first: bool = False
) -> Read:
    """Read a log, or refuse it. ``first`` says that it is the first of a lake."""
    read = read_unchecked(spark, scratch, source, parser)
    check(read, source, first)
    return read


def check(read: Read, source: LogSource, first: bool) -> None:
    check_ids(read.rows, source.log, source.layout, source.settings, first)
    check_rejects(read.rows, read.counts, source.log, source.settings)


def read_unchecked(spark: SparkSession, scratch: Path, source: LogSource, parser: Parser = parse) -> Read:
    """Parse a log, whatever it holds, and account for each of its lines."""
    settings, layout, skipped = source.settings, source.layout, Observation()
    log = plain_log(source.log, layout, settings, scratch)
    with readable():
        cells = read_cells(spark, log, layout, source.version, settings.max_line_length, skipped)
        rows = materialize(parser(cells, layout.roles, settings))
        lines = count_input(spark, log, layout, source.version)
    found, notes = row_counts(rows), []
    met = found.lines + log.continued + (skipped.get.get("lines", 0) if log.format in ("text", "json") else 0)
    if met != lines:
        raise JobError(
            f"{source.log.label} has {lines:,} lines or rows, but {met:,} were read, so none is taken; "
            "try again when nothing is writing to it"
        )
    if log.continued:
        notes.append(f"{log.continued:,} lines go on with a quoted cell of the line before")
    if (total := found.good + sum(found.reasons.values())) > found.lines:
        notes.append(f"the lists in {found.lines:,} rows give {total:,}")
    if found.float_id:
        notes.append(on_float_id(found.float_id))
    return Read(rows, log.root, found, notes)
