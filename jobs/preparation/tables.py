"""Opening a table that is held whole, from a path or a frame. Its files are found and cut into cells as a log's are."""

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import narwhals as nw
import numpy as np
import pyarrow as pa

from tailwise.jobs.preparation.sources import source_table
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columnar import whole_table
from tailwise.pipelines.logs.delimited import SEPARATORS, divided
from tailwise.pipelines.logs.files import COLUMNAR, find_log
from tailwise.pipelines.logs.text import cells_of, lines_of, opened
from tailwise.pipelines.settings import InputSettings

IsHeader = Callable[[list[str]], bool]
_MOST_FIELDS = 40
"""Of an object within a record, only so many fields are read: those that most records have."""


def open_table(
    source: object, settings: InputSettings, is_header: IsHeader, names: Sequence[str] | None = None
) -> pa.Table:
    """Read a file, a folder, a glob, a Delta table or a frame. Nested fields become columns, such as ``size.cm``.

    Text has the columns' ``names`` on its first line, or below a title on the first one that ``is_header``.
    """
    if not isinstance(source, str | os.PathLike):
        return _flat(frame_table(as_frame(source)))
    log = find_log(str(source), settings)
    try:
        if log.format == "delta":
            return _flat(source_table(log).to_pyarrow_table())
        tables = [_flat(_of_file(file, log.format, settings, is_header, names)) for file in log.files]
        return tables[0] if len(tables) == 1 else pa.concat_tables(tables, promote_options="permissive")
    except (InputError, OSError, ValueError, RecursionError, csv.Error, ElementTree.ParseError, pa.ArrowException) as e:
        raise InputError(f"cannot read {source}: {e}") from e


def as_frame(frame: object) -> "nw.DataFrame[Any]":
    """Wrap any eager frame, with its columns' names as text. An index that has a name or holds times is a column."""
    try:
        found = nw.from_native(frame, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"the frame has two columns of one name: {error}") from error
    if not isinstance(found, nw.DataFrame):
        kind = f"{type(frame).__module__.partition('.')[0]}.{type(frame).__name__}"
        raise InputError(
            f"give a pandas, Polars or Arrow frame, not a {kind}; collect a lazy one first, and for a path or a Spark "
            "DataFrame use tailwise.open(lake).run(log)"
        )
    index = nw.maybe_get_index(found)
    for level in map(index.get_level_values, range(index.nlevels)) if index is not None else ():
        if (name := level.name or (level.dtype.kind == "M" and "index")) and name not in found.columns:
            found = nw.from_native(found.to_native().assign(**{str(name): level}), eager_only=True)
    return found.rename({name: str(name) for name in found.columns})


def frame_table(frame: "nw.DataFrame[Any]") -> pa.Table:
    return pa.table({name: _of_series(frame[name]) for name in frame.columns})


def _of_series(series: "nw.Series[Any]") -> pa.Array | pa.ChunkedArray:
    """Values of several types, or of one that is its library's own, become text."""
    with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        values = series.to_arrow()
        values = values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values
        if not isinstance(values.type, pa.BaseExtensionType):
            return values
    return _texts([None if gone else own for own, gone in zip(series, series.is_null(), strict=True)])


def _array(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return _texts(values)


def _texts(values: list[Any]) -> pa.Array:
    """Give values as text, or if any is a list, all as lists of text."""
    lists = (list, tuple, set, frozenset, np.ndarray)
    if not any(isinstance(own, lists) for own in values):
        return pa.array([None if own is None else str(own) for own in values], pa.string())
    listed = (own if isinstance(own, lists) else [] if own is None else [own] for own in values)
    return pa.array([list(map(str, own)) for own in listed], pa.list_(pa.string()))


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(each.type) for each in table.schema):
        table = table.flatten()
    columns = [own.cast(own.type.value_type) if pa.types.is_dictionary(own.type) else own for own in table.columns]
    return pa.table(columns, [name.strip() for name in table.column_names])


def _of_file(
    file: Path, kind: str, settings: InputSettings, is_header: IsHeader, names: Sequence[str] | None
) -> pa.Table:
    if kind in COLUMNAR:
        return whole_table(file, kind)
    with opened(file, settings) as text:
        if kind == "xml":
            return _of_records(list(_feed(ElementTree.parse(text).getroot())))
        lines = [line for line in lines_of(text, settings) if line.strip(" \t\xa0\x1a")]
    if not lines:
        raise InputError("it is empty")
    if kind == "json":
        if not all(line.lstrip().startswith("{") for line in lines):
            raise InputError("JSON must have one object on each line, with no list around them")
        return _of_records(list(map(json.loads, lines)))
    if names and not settings.separator:
        fitting = (own for own in SEPARATORS if all(line.count(own) >= len(names) - 1 for line in lines[:20]))
        settings = settings.model_copy(update={"separator": next(fitting, None)})
    if re.fullmatch(r"\w+", lines[0]) and not any(own in line for line in lines[:20] for own in SEPARATORS):
        return pa.table({lines[0]: pa.array(lines[1:], pa.string())})
    found = divided(lines, settings, None if names else is_header, whole=True)
    rows = [cells for line in found.rows if any(cells := cells_of(line, found.separator))]
    header = list(names or (rows.pop(0) if rows else ()))
    for row in rows:
        if len(row) < len(header) or (any(row[len(header) :]) and not names):
            raise InputError(f"the row that starts with {row[0][:80]!r} has {len(row)} cells, not {len(header)}")
    return pa.table([pa.array([row[index] for row in rows], pa.string()) for index in range(len(header))], header)


def _of_records(records: list[dict[str, Any]], above: str = "") -> pa.Table:
    counts = Counter(name for record in records for name in record)
    columns: dict[str, pa.Array] = {}
    for name in dict(counts.most_common(_MOST_FIELDS)) if above else counts:
        values = [record.get(name) for record in records]
        if any(isinstance(own, dict) for own in values):
            inner = _of_records([own if isinstance(own, dict) else {} for own in values], f"{above}{name}.")
            columns |= dict(zip(inner.column_names, inner.columns, strict=True))
        if not all(isinstance(own, dict | None) for own in values) or not any(values):
            columns[above + name] = _array([None if isinstance(own, dict) else own for own in values])
    return pa.table(columns)


def _feed(root: ElementTree.Element) -> Iterator[dict[str, Any]]:
    """Give the plain fields of each item of an RSS or Atom feed, such as Google Merchant's."""
    if not (items := root.findall(".//{*}item") or root.findall(".//{*}entry")):
        raise InputError("XML must be an RSS or Atom feed, with an item or an entry for each row")
    for item in items:
        fields: dict[str, list[str]] = {}
        for field in (each for each in item if not len(each)):
            fields.setdefault(field.tag.rpartition("}")[2], []).append((field.text or "").strip())
        yield {name: own if len(own) > 1 else own[0] for name, own in fields.items()}
