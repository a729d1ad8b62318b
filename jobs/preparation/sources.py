"""A log that has been found and looked at, before Spark reads it."""

from dataclasses import dataclass

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from tailwise.jobs.lake import delta_table
from tailwise.jobs.lake.deliveries import Delivery, Stream
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.files import Log, find_log
from tailwise.pipelines.logs.layout import LogLayout, find_layout, schema_layout
from tailwise.pipelines.settings import InputSettings


@dataclass(frozen=True)
class LogSource:
    """A log's files, with the settings and the layout by which they are read."""

    path: str
    settings: InputSettings
    log: Log
    layout: LogLayout
    version: int | None = None
    """Pins a Delta table."""

    @classmethod
    def at(cls, path: str, settings: InputSettings) -> "LogSource":
        log = find_log(path, settings)
        return cls(path, settings, log, layout_of(log, settings))

    @property
    def ordered(self) -> bool:
        return bool({"time", "sequence"} & self.layout.roles.keys())


@dataclass(frozen=True)
class Incoming:
    """The part of a log that the lake has not read yet, and how it is to join the lake's rows."""

    stream: Stream
    source: LogSource
    key: str
    first_position: int
    delivery: Delivery
    """What will be recorded of it, all but the counts."""
    appended: bool = False
    """The rows are known to be new to their source."""
    supersedes: tuple[str, ...] = ()
    """Earlier deliveries of the same Delta table, whose events go if it no longer has them."""
    doubt: str | None = None
    """Why the delivery is refused if any would."""


def layout_of(log: Log, settings: InputSettings) -> LogLayout:
    if log.format != "delta":
        return find_layout(log, settings)
    return schema_layout(pa.schema(source_table(log).schema().to_arrow()), settings)


def source_table(log: Log) -> DeltaTable:
    try:
        return delta_table(log.root)
    except DeltaError as error:
        raise InputError(f"cannot read the Delta table {log.root}: {error}") from error
