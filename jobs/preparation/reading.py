"""Spark's one full read of a log."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from tailwise.jobs.preparation.sources import Source
from tailwise.pipelines.logs.columns import Roles
from tailwise.pipelines.logs.parse import parse
from tailwise.pipelines.logs.read import plain_log, read_cells, readable
from tailwise.pipelines.logs.refusal import counted as counted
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
    good: int
    reasons: dict[str, int]


def read_source(spark: SparkSession, scratch: Path, source: Source, parser: Parser = parse) -> Read:
    rows, root = parsed_rows(spark, scratch, source, parser)
    return Read(rows, root, *counted(rows, source.log, source.settings))


def parsed_rows(spark: SparkSession, scratch: Path, source: Source, parser: Parser = parse) -> tuple[DataFrame, Path]:
    settings, layout = source.settings, source.layout
    log = plain_log(source.log, layout, settings, scratch)
    with readable():
        cells = read_cells(spark, log, layout, source.version, settings.max_line_length)
        return materialize(parser(cells, layout.roles, settings)), log.root
