"""A log that has been found and looked at, before Spark reads it."""

from dataclasses import dataclass

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from tailwise.jobs.lake import delta_table
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.files import Log, find_log
from tailwise.pipelines.logs.layout import Layout, find_layout, schema_layout
from tailwise.pipelines.settings import InputSettings


@dataclass(frozen=True)
class LogSource:
    path: str
    settings: InputSettings
    log: Log
    layout: Layout
    version: int | None = None
    """Pins a Delta table."""

    @classmethod
    def at(cls, path: str, settings: InputSettings) -> "LogSource":
        log = find_log(path, settings)
        return cls(path, settings, log, layout_of(log, settings))

    @property
    def ordered(self) -> bool:
        return bool({"time", "sequence"} & self.layout.roles.keys())


def layout_of(log: Log, settings: InputSettings) -> Layout:
    if log.format != "delta":
        return find_layout(log, settings)
    return schema_layout(pa.schema(source_table(log).schema().to_arrow()), settings)


def source_table(log: Log) -> DeltaTable:
    try:
        return delta_table(log.root)
    except DeltaError as error:
        raise InputError(f"cannot read the Delta table {log.root}: {error}") from error
