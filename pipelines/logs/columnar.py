"""Parquet, ORC and Arrow files as the driver sees them: their footers, and copies for Spark. Needs no Spark."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import orc

from tailwise.pipelines.storage import make_folder

_SIGNED = {8: pa.int16(), 16: pa.int32(), 32: pa.int64(), 64: pa.decimal128(20)}


class Footer(NamedTuple):
    """What a Parquet, ORC or Arrow file says of itself: its columns and its number of rows."""

    schema: pa.Schema
    rows: int
    foreign: set[str]
    """The columns that Spark cannot read as they are stored."""


def footer(file: Path, kind: str) -> Footer:
    with file.open("rb") as raw:
        if kind == "arrow":
            batches = pa.ipc.open_file(raw)
            rows = sum(batches.get_batch(number).num_rows for number in range(batches.num_record_batches))
            return Footer(batches.schema, rows, set(batches.schema.names))
        if kind == "orc":  # whose times Spark reads as microseconds
            stripes = orc.ORCFile(raw)
            fields = (
                f.with_type(pa.timestamp("us", "UTC")) if pa.types.is_timestamp(f.type) else f for f in stripes.schema
            )
            return Footer(pa.schema(fields), stripes.nrows, set())
        table = _parquet(raw)
        schema, stored = table.schema_arrow, table.metadata
        chunks = map(stored.row_group(0).column, range(stored.num_columns)) if stored.num_row_groups else ()
        foreign = {chunk.path_in_schema.partition(".")[0] for chunk in chunks if chunk.compression == "BROTLI"}
        return Footer(schema, stored.num_rows, foreign | {each.name for each in schema if _converted(each.type)})


def whole_table(file: Path, kind: str) -> pa.Table:
    raw = pa.BufferReader(file.read_bytes())
    return pa.ipc.open_file(raw).read_all() if kind == "arrow" else (orc if kind == "orc" else pq).read_table(raw)


def spark_type(kind: pa.DataType) -> pa.DataType:
    """Give the type as which Spark reads a leaf, from the file or from its copy."""
    if pa.types.is_dictionary(kind):
        return spark_type(kind.value_type)
    if converted := _converted(kind):
        return converted
    if isinstance(kind, pa.BaseExtensionType):
        return spark_type(kind.storage_type)
    if pa.types.is_unsigned_integer(kind):
        return _SIGNED[kind.bit_width]
    if pa.types.is_duration(kind) or kind == pa.null() or getattr(kind, "unit", None) == "ns":
        return pa.int32() if kind == pa.null() else pa.int64()
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if pa.types.is_fixed_size_binary(kind) or kind in (pa.large_binary(), pa.binary_view()):
        return pa.binary()
    return pa.date32() if pa.types.is_date(kind) else kind


def copy_columns(file: Path, kind: str, names: list[str], copy: Path) -> None:
    """Write some of a file's columns as Parquet that Spark can read."""
    make_folder(copy.parent)
    with file.open("rb") as raw, copy.open("wb") as sink:
        schema = footer(file, kind).schema
        schema = pa.schema((name, _converted(own := schema.field(name).type) or own) for name in names)
        with pq.ParquetWriter(sink, schema) as writer:
            for batch in _batches(raw, kind, names):
                writer.write_table(pa.table([_plain(batch[name]) for name in names], names).cast(schema))


def _parquet(raw: BinaryIO) -> pq.ParquetFile:
    return pq.ParquetFile(raw, coerce_int96_timestamp_unit="us")


def _batches(raw: BinaryIO, kind: str, names: list[str]) -> Iterator[pa.RecordBatch]:
    if kind == "parquet":
        yield from _parquet(raw).iter_batches(columns=names)
    else:
        batches = pa.ipc.open_file(raw)
        yield from map(batches.get_batch, range(batches.num_record_batches))


def _converted(kind: pa.DataType) -> pa.DataType | None:
    """Give the stand-in for a type that Spark lacks."""
    if kind == pa.uuid() or pa.types.is_time(kind):
        return pa.string()
    return pa.float32() if kind == pa.float16() else None


def _plain(values: pa.Array) -> pa.Array:
    if values.type != pa.uuid():
        return values
    return pa.array([each and str(each) for each in values.to_pylist()], pa.string())
