"""How a log's files are laid out, learned from their first lines or their schemas. Needs no Spark."""

import csv
import gzip
import itertools
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import Roles, named_roles, names_columns, placed_roles
from tailwise.pipelines.logs.files import Log
from tailwise.pipelines.settings import InputSettings

_SAMPLE_LINES = 200
_DOUBLE_COLON = "\x1f"
"""Stands for ``::`` before the csv module, which knows only separators of one character."""


@dataclass(frozen=True)
class Layout:
    names: list[str]
    roles: Roles
    separator: str | None = None
    headers: set[str] = field(default_factory=set)
    """Lines of delimited text that are not rows."""

    @property
    def columns(self) -> dict[str, str]:
        return {role: self.names[index] for role, index in self.roles.items()}

    def __str__(self) -> str:
        columns = ", ".join(f"{role} = {name}" for role, name in self.columns.items())
        return f"{columns}; separated by {self.separator!r}" if self.separator else columns


def find_layout(log: Log, settings: InputSettings) -> Layout:
    """The layout that all the files share. Empty files have none, and are passed over."""
    look = {"text": _text, "json": _json, "parquet": _parquet}[log.format]
    layouts: dict[Path, Layout] = {}
    for file in log.files:
        try:
            if layout := look(file, settings):
                layouts[file] = layout
        except (InputError, OSError, EOFError, csv.Error, pa.ArrowInvalid) as error:
            raise InputError(f"{file}: {error}") from error
    if not layouts:
        raise InputError(f"{log.files[0]} is empty")

    first, shared = next(iter(layouts.items()))
    for file, layout in layouts.items():
        by_place = log.format == "text"
        if _shape(layout, by_place) != _shape(shared, by_place):
            raise InputError(f"the files' columns differ: {first} has {shared}, but {file} has {layout}")
    return replace(shared, headers=set().union(*(layout.headers for layout in layouts.values())))


def _shape(layout: Layout, by_place: bool) -> object:
    return (layout.roles, layout.separator, len(layout.names)) if by_place else layout.columns


def _first_lines(file: Path) -> list[str]:
    # Bad bytes are replaced only for this look. Spark rejects their rows.
    with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8-sig", errors="replace") as text:
        lines = [line.rstrip("\n") for line in itertools.islice(filter(str.strip, text), _SAMPLE_LINES)]
    if lines and "\0" in lines[0]:
        raise InputError("this is not UTF-8 text; save it as UTF-8, or say what it is with input.format")
    return lines


def _text(file: Path, settings: InputSettings) -> Layout | None:
    lines = _first_lines(file)
    if not lines:
        return None
    separator = settings.separator or _separator(lines[0])
    tidy = (re.sub(" +", " ", line.strip(" ")) if separator == " " else line for line in lines)
    rows = [next(csv.reader([line.replace(separator, "\x1f")], delimiter="\x1f")) for line in tidy]
    first = [cell.replace("\x1f", separator).strip() for cell in rows[0]]
    if names_columns(first, settings) if settings.header is None else settings.header:
        return Layout(first, named_roles(first, settings), separator, {lines[0]})

    has_digits = [any(map(str.isdigit, line)) for line in lines]
    if settings.header is None and len(lines) > 1 and not has_digits[0] and all(has_digits[1:]):
        raise InputError(
            f"the first line ({', '.join(first)}) looks like a header, but names no known user or item column; "
            "use --set input.user=NAME --set input.item=NAME, or --set input.header=false if it is a row"
        )
    widths = [len(row) for row in rows]
    width = max(widths, key=widths.count)
    return Layout([f"column {index + 1}" for index in range(width)], placed_roles(rows, width, settings), separator)


def _separator(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", _DOUBLE_COLON, ";", ",", " "]
    try:
        unquoted = re.sub(r'"[^"]*"|\'', "x", line.replace("::", _DOUBLE_COLON))
        return sniffer.sniff(unquoted, "".join(sniffer.preferred)).delimiter.replace(_DOUBLE_COLON, "::")
    except csv.Error:
        raise InputError("the first line has no comma, tab, semicolon, space or ::; give input.separator") from None


def _json(file: Path, settings: InputSettings) -> Layout | None:
    lines = _first_lines(file)
    keys: dict[str, None] = {}
    for line in lines:
        with suppress(json.JSONDecodeError):  # such a line is rejected later, with its text
            if isinstance(record := json.loads(line), dict):
                keys |= dict.fromkeys(record)
    if lines and not keys:
        raise InputError("JSON must have one object on each line")
    return Layout(list(keys), named_roles(list(keys), settings)) if lines else None


def _parquet(file: Path, settings: InputSettings) -> Layout:
    folders = [part.partition("=")[0] for part in file.parent.parts if "=" in part]  # Hive partitions are columns
    names = list(dict.fromkeys([*pq.read_schema(file).names, *folders]))
    return Layout(names, named_roles(names, settings))
