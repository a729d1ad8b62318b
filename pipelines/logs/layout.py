"""How a log's files are laid out, learned from their first lines or their schemas. Needs no Spark."""

import csv
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import Roles, named_roles, names_both, names_columns, placed_roles
from tailwise.pipelines.logs.files import Log
from tailwise.pipelines.logs.text import cells_of, first_lines, joined_rows, scan, unended_line
from tailwise.pipelines.settings import InputSettings

_SAMPLE_LINES = 200
_TITLE_LINES = 10
_SCANNED = 1 << 30
"""The characters of a log that are checked before Spark starts. Spark makes the same checks on all of it."""
_DAY = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
_DATES_AS_NUMBERS = {
    _DAY: "time_format=yyyyMMdd",
    _DAY + r"[0-2]\d[0-5]\d[0-5]\d": "time_format=yyyyMMddHHmmss",
    r"[34]\d{4}([.,]\d+)?": "time_unit=spreadsheet",  # 1982 to 2036
}
_DOUBLE_COLON = "\x1f"

Steps = tuple[str, ...]
"""The names that lead to a nested field."""


@dataclass(frozen=True)
class Layout:
    names: list[str]
    roles: Roles
    separator: str | None = None
    headers: set[str] = field(default_factory=set)
    """Lines of delimited text that are not rows."""
    titles: int = 0
    """How many of them stand above the header, in the file that has the most."""
    nested: dict[str, Steps] = field(default_factory=dict)
    multiline: bool = False
    times: list[str] = field(default_factory=list)
    """Of the first rows, as written."""

    @property
    def columns(self) -> dict[str, str]:
        return {role: self.names[index] for role, index in self.roles.items()}

    def steps(self, name: str) -> Steps:
        return self.nested.get(name, (name,))

    def __str__(self) -> str:
        columns = ", ".join(f"{role} = {name}" for role, name in self.columns.items())
        separated = f"; separated by {self.separator!r}" if self.separator else ""
        return columns + separated + (f"; lines skipped above the header: {self.titles}" if self.titles else "")


def find_layout(log: Log, settings: InputSettings) -> Layout:
    """The layout that all the files share. Empty files have none, and are passed over."""
    look = {"text": _text, "json": _json, "parquet": _parquet}[log.format]
    layouts: dict[Path, Layout] = {}
    unscanned = 0 if log.format == "parquet" else _SCANNED
    for file in log.files:
        try:
            unscanned -= scan(file, settings, unscanned) if unscanned > 0 else 0
            if layout := look(file, settings):
                _check_times(layout.times, settings)
                if log.format != "parquet" and settings.damage == "refuse":
                    _check_end(unended_line(file, settings), layout)
                layouts[file] = layout
        except pa.ArrowInvalid as error:
            raise InputError(f"{file}: it is cut short, or is not Parquet ({error})") from error
        except (InputError, OSError, csv.Error, zlib.error) as error:
            raise InputError(f"{file}: {error}") from error
    if not layouts:
        raise InputError(f"{log.files[0]} is empty")

    first, shared = next(iter(layouts.items()))
    for file, layout in layouts.items():
        by_place = log.format == "text"
        if _shape(layout, by_place) != _shape(shared, by_place):
            raise InputError(
                f"the files' columns differ: {first} has {', '.join(shared.names)}, but {file} has "
                f"{', '.join(layout.names)}; ingest each kind by itself, with a glob"
            )
    return replace(
        shared,
        headers=set().union(*(layout.headers for layout in layouts.values())),
        titles=max(layout.titles for layout in layouts.values()),
        multiline=any(layout.multiline for layout in layouts.values()),
    )


def schema_layout(schema: pa.Schema, settings: InputSettings, more: Iterable[str] = ()) -> Layout:
    def leaves(fields: Iterable[pa.Field], above: Steps) -> Iterator[Steps]:
        for each in fields:
            steps = (*above, each.name)
            yield from leaves(each.type, steps) if pa.types.is_struct(each.type) else [steps]

    return _named([*leaves(schema, ()), *((name,) for name in more)], settings)


def _named(fields: Iterable[Steps], settings: InputSettings) -> Layout:
    nested = {".".join(steps): steps for steps in fields}
    return Layout(list(nested), named_roles(list(nested), settings), nested=nested)


def _shape(layout: Layout, by_place: bool) -> object:
    return (layout.roles, layout.separator, len(layout.names)) if by_place else layout.columns


def _text(file: Path, settings: InputSettings) -> Layout | None:
    lines = first_lines(file, settings, _SAMPLE_LINES)
    if not lines:
        return None
    titles = _titles(lines, settings)
    separator = settings.separator or _separator(lines[titles])
    joined: list[str] = []
    with suppress(csv.Error):  # a stray quote, or the sample's end
        joined.extend(joined_rows(lines[titles:], separator))
    multiline = settings.multiline or joined != lines[titles : titles + len(joined)]
    body = joined if multiline and joined else lines[titles:]
    rows = [cells_of(line, separator) for line in body]

    if names_columns(rows[0], settings) if settings.header is None else settings.header:
        names, *rows = rows
        roles, headers = named_roles(names, settings), {*lines[:titles], body[0]}
    else:
        has_digits = [any(map(str.isdigit, line)) for line in body]
        if settings.header is None and len(body) > 1 and not has_digits[0] and all(has_digits[1:]):
            raise InputError(
                f"the first line ({', '.join(rows[0])}) looks like a header, but names no known user or item column; "
                "use --set input.user=NAME --set input.item=NAME, or --set input.header=false if it is a row"
            )
        widths = [len(row) for row in rows]
        names = [f"column {index + 1}" for index in range(max(widths, key=widths.count))]
        roles, headers = placed_roles(rows, len(names), settings), set()
    times = [row[roles["time"]] for row in rows if len(row) == len(names)] if "time" in roles else []
    return Layout(names, roles, separator, headers, titles, multiline=multiline, times=list(filter(None, times)))


def _check_times(times: list[str], settings: InputSettings) -> None:
    """Dates written as numbers would pass for seconds or milliseconds since 1970."""
    if settings.time_format or settings.time_unit != "auto":
        return
    for pattern, setting in _DATES_AS_NUMBERS.items():
        if times and all(re.fullmatch(pattern, time) for time in times):
            raise InputError(
                f"times such as {times[0]} look like dates; read them so with --set input.{setting}, "
                "or as a count since 1970 with --set input.time_unit=s"
            )


def _check_end(line: str, layout: Layout) -> None:
    """A last row with no line end was cut if it lacks cells, or ends in a time shorter than all the others'."""
    if not line or layout.multiline:
        return
    if layout.separator is None:
        cut = _record(line) is None
    else:
        cells, widths = cells_of(line, layout.separator), {len(time) for time in layout.times[:-1]}
        ends_in_time = layout.roles.get("time") == len(cells) - 1 and len(widths) == 1 and len(layout.times) > 2
        cut = len(cells) < len(layout.names) or (ends_in_time and len(cells[-1]) < min(widths))
    if cut:
        raise InputError(
            f"it seems cut short, as it ends in {line[-80:]!r} with no line end; deliver it again, "
            "or set input.damage=reject to read it as it is"
        )


def _titles(lines: list[str], settings: InputSettings) -> int:
    """How many lines stand above a header: one that names the user and the item, and is as wide as a line below."""
    if settings.header is not False:
        for number, line in enumerate(lines[: _TITLE_LINES + 1]):
            with suppress(InputError):
                separator = settings.separator or _separator(line)
                names, below = cells_of(line, separator), lines[number + 1 : number + 4]
                if names_both(names, settings) and len(names) in (len(cells_of(row, separator)) for row in below):
                    return number
    return 0


def _separator(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", _DOUBLE_COLON, ";", ",", " "]
    try:
        unquoted = re.sub(r'"[^"]*"|\'', "x", line.replace("::", _DOUBLE_COLON))
        return sniffer.sniff(unquoted, "".join(sniffer.preferred)).delimiter.replace(_DOUBLE_COLON, "::")
    except csv.Error:
        raise InputError("the first line has no comma, tab, semicolon, space or ::; give input.separator") from None


def _json(file: Path, settings: InputSettings) -> Layout | None:
    lines = first_lines(file, settings, _SAMPLE_LINES)
    records = [dict(_leaves(record, ())) for record in map(_record, lines) if record]  # Spark rejects the other lines
    if not records:
        if lines:
            raise InputError("JSON must have one object on each line, with no list around them")
        return None
    fields = dict.fromkeys(itertools.chain(*records))
    parents = {steps[:depth] for steps in fields for depth in range(1, len(steps))}  # null in some rows
    layout = _named((steps for steps in fields if steps not in parents), settings)
    time = layout.steps(layout.columns.get("time", ""))
    return replace(layout, times=[str(record[time]) for record in records if record.get(time) is not None])


def _record(line: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line), dict):
            return record
    return None


def _leaves(record: dict[str, Any], above: Steps) -> Iterator[tuple[Steps, Any]]:
    for name, value in record.items():
        yield from _leaves(value, (*above, name)) if isinstance(value, dict) else [((*above, name), value)]


def _parquet(file: Path, settings: InputSettings) -> Layout:
    folders = [part.partition("=")[0] for part in file.parent.parts if "=" in part]  # Hive partitions are columns
    with file.open("rb") as raw:
        table = pq.ParquetFile(raw)
        layout = schema_layout(table.schema_arrow, settings, folders)
        time = layout.columns.get("time")
        if time not in table.schema_arrow.names or pa.types.is_temporal(table.schema_arrow.field(time).type):
            return layout
        first = next(table.iter_batches(_SAMPLE_LINES, columns=[time]), None)
    return replace(layout, times=[] if first is None else list(map(str, first[0].drop_null().to_pylist())))
