"""Reading a table of items' or users' attributes. It is read whole, with no Spark."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.config.catalogue import AttributeSettings
from tailwise.jobs.preparation.frames import id_column
from tailwise.jobs.preparation.sources import source_table
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columnar import whole_table
from tailwise.pipelines.logs.columns import USUAL_NAMES, plain_name
from tailwise.pipelines.logs.files import COLUMNAR, find_log
from tailwise.pipelines.logs.text import opened
from tailwise.pipelines.settings import InputSettings
from tailwise.recmodels.data.attributes import FLOATS, TEXTS, Attributes, Column, Kind
from tailwise.recmodels.data.features import as_numbers
from tailwise.recmodels.data.ragged import offsets_of

_TEXT_NAMES = ("title", "name", "productname", "description", "summary", "abstract", "text", "overview")
_TAG_NAMES = ("tags", "genres", "categories", "keywords", "countries", "segments")
_UNUSED_NAMES = re.compile(r"url|link|image|stock|availab")
_CATEGORY_NAMES = re.compile(r"(id|code|year|zip)$")
_FEW_VALUES = 12
"""A column of numbers with no more distinct values than this is a category."""


def read_table(path: str, role: str, settings: AttributeSettings) -> pa.Table:
    """Read a file, a folder, a glob or a Delta table. ``role`` is ``item`` or ``user``."""
    reading = InputSettings(encoding=settings.encoding)
    log = find_log(path, reading)
    try:
        if log.format == "delta":
            return source_table(log).to_pyarrow_table()
        tables = [_read(file, log.format, settings, reading) for file in log.files]
        return tables[0] if len(tables) == 1 else pa.concat_tables(tables, promote_options="permissive")
    except InputError as error:
        cause = str(error).replace("input.encoding", f"{role}s.encoding").partition(", or set input.damage")[0]
        raise InputError(f"{path}: {cause}") from error
    except (OSError, ValueError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"cannot read the {role}s in {path}: {error}") from error


def _read(file: Path, kind: str, settings: AttributeSettings, reading: InputSettings) -> pa.Table:
    if kind in COLUMNAR:
        return whole_table(file, kind)
    with opened(file, reading) as text:
        if kind == "json":
            records = [json.loads(line) for line in text if line.strip()]
            if not all(isinstance(record, dict) for record in records):
                raise InputError("JSON must have one object on each line, with no list around them")
            names = dict.fromkeys(name for record in records for name in record)
            return pa.table({name: _json_column([record.get(name) for record in records]) for name in names})
        lines = list(text)
    separator = settings.separator or max("\t;|,", key=next(filter(str.strip, lines), "").count)
    csv.field_size_limit(max(csv.field_size_limit(), reading.max_line_length))
    rows = [row for row in csv.reader(lines, delimiter=separator, strict=True) if "".join(row).strip()]
    if not rows:
        raise InputError("it is empty")
    header = list(settings.names or rows.pop(0))
    for row in rows:
        if len(row) < len(header) or (any(row[len(header) :]) and not settings.names):
            raise InputError(f"the row that starts with {row[0]!r} has {len(row)} cells, not {len(header)}")
    return pa.table([pa.array([row[index] for row in rows], pa.string()) for index in range(len(header))], header)


def _json_column(values: list[Any]) -> pa.Array:
    """A field that has several types is text."""
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(values)
    return pa.array([each if isinstance(each, str | None) else json.dumps(each) for each in values], pa.string())


def attributes_of(table: pa.Table, role: str, settings: AttributeSettings, known: Mapping[str, Kind]) -> Attributes:
    """Type a table's columns. ``known`` are the kinds of those that came before. Of an id's rows, the last counts."""
    while any(pa.types.is_struct(each.type) for each in table.schema):
        table = table.flatten()
    names = [name.strip() for name in table.column_names]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"the table of {role}s has two columns named {twice[0]}")
    key = _id_name(names, role, settings)
    columns = {name: values.combine_chunks() for name, values in zip(names, table.columns, strict=True) if name}
    ids = pc.utf8_trim(id_column(key, _decoded(columns.pop(key))), " \t\xa0")  # as a log's are
    ids = pc.if_else(pc.is_in(ids, pa.array(["", *InputSettings().missing_ids])), None, ids)
    if not len(ids) or ids.null_count:
        problem = f"{ids.null_count:,} rows with no {key}" if len(ids) else "no rows"
        raise InputError(f"the table of {role}s has {problem}")
    for name in settings.kinds.keys() - {*columns, *known}:
        raise InputError(f"{role}s.kinds names {name!r}, which is not among {', '.join(columns)}")
    last = pa.table({"id": ids, "row": np.arange(len(ids))}).group_by("id").aggregate([("row", "max")])
    rows = np.sort(last["row_max"].to_numpy())
    kinds = {**known, **settings.kinds}
    typed = {name: _column(name, _decoded(values).take(rows), kinds.get(name)) for name, values in columns.items()}
    if not typed:
        raise InputError(f"the table of {role}s has no column beside {key}")
    return Attributes(ids.take(rows), typed)


def _id_name(names: list[str], role: str, settings: AttributeSettings) -> str:
    for wanted in [[plain_name(settings.id)]] if settings.id else [USUAL_NAMES[role].split(), ["id"]]:
        if found := [name for name in names if plain_name(name) in wanted]:
            if len(found) > 1:
                raise InputError(f"{' and '.join(found)} both look like the {role}; choose with --set {role}s.id=NAME")
            return found[0]
    raise InputError(
        f"no column among {', '.join(names)} looks like the {role}; name it with --set {role}s.id=NAME, "
        f"or if there is no header, name them all in {role}s.names"
    )


def _decoded(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _tidy(values: pa.Array) -> pa.Array:
    """Give values as trimmed text, with null for a missing one. A whole number is its digits, however it was saved."""
    texts = pc.replace_substring_regex(pc.utf8_trim_whitespace(values.cast(pa.string())), r"^(-?\d+)\.0+$", r"\1")
    return pc.if_else(pc.is_in(texts, pa.array(["", *_MISSING])), None, texts)


_MISSING = set(InputSettings().missing_ids) - {"NA"}
"""NA is also Namibia and North America."""


def _column(name: str, values: pa.Array, kind: Kind | None) -> Column:
    try:
        if not pa.types.is_nested(values.type):
            values = _lists_in_text(_tidy(values))
        if pa.types.is_nested(values.type):
            inner = values.type.value_type
            kind = kind or ("vector" if pa.types.is_floating(inner) else "tags")
            values = values.cast(FLOATS if kind == "vector" else TEXTS)
            return _vectors(name, values) if kind == "vector" else Column(kind, _present(values))
    except (pa.ArrowException, AttributeError) as error:
        if kind not in (None, "unused"):
            raise InputError(f"column {name} cannot be read as {kind}: {error}") from error
        return Column("unused", pa.array([[]] * len(values), TEXTS))
    kind, listed = kind or _usual_kind(plain_name(name), values.drop_null()), _are_tags(plain_name(name), values)
    if kind == "vector":
        if values.null_count < len(values):
            raise InputError(f"column {name} must hold vectors, as lists of numbers such as [0.1, 0.5]")
        return Column(kind, pa.array([[]] * len(values), FLOATS))
    if kind == "tags" or (kind == "unused" and listed):
        has_bars = pc.any(pc.match_substring(values, "|")).as_py()
        return Column(kind, _present(pc.split_pattern_regex(values, r"\|" if has_bars else "[,;]")))
    return Column(kind, _present(pa.ListArray.from_arrays(np.arange(len(values) + 1), values)))


def _lists_in_text(texts: pa.Array) -> pa.Array:
    """Read a column whose every value is a JSON list as those lists."""
    if pc.all(pc.starts_with(texts, "[")).as_py():
        with suppress(ValueError, pa.ArrowException):
            return pa.array([text and json.loads(text) for text in texts.to_pylist()])
    return texts


def _are_tags(name: str, texts: pa.Array) -> bool:
    return name in _TAG_NAMES or (pc.mean(pc.match_substring(texts, "|")).as_py() or 0) > 0.05


def _usual_kind(name: str, texts: pa.Array) -> Kind:
    distinct = pc.count_distinct(texts).as_py()
    if name in _TEXT_NAMES:
        return "text"
    if _UNUSED_NAMES.search(name):
        return "unused"
    if _are_tags(name, texts):
        return "tags"
    if distinct > _FEW_VALUES and np.isnan(as_numbers(texts)).mean() < 0.05:
        return "category" if _CATEGORY_NAMES.search(name) else "number"
    wordy = distinct > max(len(texts) / 2, _FEW_VALUES) and pc.mean(pc.count_substring(texts, " ")).as_py() >= 2
    return "text" if wordy else "category"


def _present(lists: pa.ListArray) -> pa.ListArray:
    """Drop the missing values of each list, and make a missing list an empty one."""
    texts, rows = _tidy(lists.flatten()), np.repeat(np.arange(len(lists)), lists.value_lengths().fill_null(0))
    lengths = np.bincount(rows[np.asarray(texts.is_valid(), dtype=bool)], minlength=len(lists))
    return pa.ListArray.from_arrays(offsets_of(lengths), texts.drop_null(), TEXTS)


def _vectors(name: str, lists: pa.ListArray) -> Column:
    lengths, numbers = np.asarray(lists.value_lengths().fill_null(0)), lists.flatten()
    if not np.isfinite(numbers.to_numpy(zero_copy_only=False)).all():
        raise InputError(f"the vectors of column {name} hold a number that is missing or not finite")
    return Column("vector", pa.ListArray.from_arrays(offsets_of(lengths), numbers, FLOATS))


def uneven_vectors(attributes: Attributes) -> Iterator[str]:
    """Describe each column whose vectors differ in length."""
    for name, column in attributes.columns.items():
        if column.kind == "vector" and len(sizes := np.setdiff1d(column.lengths, 0)) > 1:
            yield f"the vectors of column {name} differ in length: {sizes[0]} and {sizes[-1]}"
