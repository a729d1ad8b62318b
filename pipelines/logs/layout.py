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
from tailwise.pipelines.logs.columns import Roles, named_roles, names_both, names_columns, placed_roles
from tailwise.pipelines.logs.files import Log
from tailwise.pipelines.settings import InputSettings

_SAMPLE_LINES = 200
_TITLE_LINES = 10
_DAY = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
_DATES_AS_NUMBERS = {
    _DAY: "time_format=yyyyMMdd",
    _DAY + r"[0-2]\d[0-5]\d[0-5]\d": "time_format=yyyyMMddHHmmss",
    r"[34]\d{4}([.,]\d+)?": "time_unit=spreadsheet",  # 1982 to 2036
}
_DOUBLE_COLON = "\x1f"
"""Stands for ``::`` before the csv module, which knows only separators of one character."""


@dataclass(frozen=True)
class Layout:
    names: list[str]
    roles: Roles
    separator: str | None = None
    headers: set[str] = field(default_factory=set)
    """Lines of delimited text that are not rows."""
    titles: int = 0
    """How many of them stand above the header, in the file that has the most."""

    @property
    def columns(self) -> dict[str, str]:
        return {role: self.names[index] for role, index in self.roles.items()}

    def __str__(self) -> str:
        columns = ", ".join(f"{role} = {name}" for role, name in self.columns.items())
        separated = f"; separated by {self.separator!r}" if self.separator else ""
        return columns + separated + (f"; lines skipped above the header: {self.titles}" if self.titles else "")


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
    headers = set().union(*(layout.headers for layout in layouts.values()))
    return replace(shared, headers=headers, titles=max(layout.titles for layout in layouts.values()))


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
    titles = _titles(lines, settings)
    separator = settings.separator or _separator(lines[titles])
    rows = [_cells(line, separator) for line in lines[titles:]]
    first = rows[0]
    if names_columns(first, settings) if settings.header is None else settings.header:
        roles = named_roles(first, settings)
        _check_times(rows[1:], roles, settings)
        return Layout(first, roles, separator, set(lines[: titles + 1]), titles)

    has_digits = [any(map(str.isdigit, line)) for line in lines]
    if settings.header is None and len(lines) > 1 and not has_digits[0] and all(has_digits[1:]):
        raise InputError(
            f"the first line ({', '.join(first)}) looks like a header, but names no known user or item column; "
            "use --set input.user=NAME --set input.item=NAME, or --set input.header=false if it is a row"
        )
    widths = [len(row) for row in rows]
    width = max(widths, key=widths.count)
    roles = placed_roles(rows, width, settings)
    _check_times(rows, roles, settings)
    return Layout([f"column {index + 1}" for index in range(width)], roles, separator)


def _check_times(rows: list[list[str]], roles: Roles, settings: InputSettings) -> None:
    """Dates written as numbers would pass for seconds or milliseconds since 1970."""
    if "time" not in roles or settings.time_format or settings.time_unit != "auto":
        return
    times = [row[roles["time"]] for row in rows if len(row) > roles["time"] and row[roles["time"]]]
    for pattern, setting in _DATES_AS_NUMBERS.items():
        if times and all(re.fullmatch(pattern, time) for time in times):
            raise InputError(
                f"times such as {times[0]} look like dates; read them so with --set input.{setting}, "
                "or as a count since 1970 with --set input.time_unit=s"
            )


def _titles(lines: list[str], settings: InputSettings) -> int:
    """How many lines stand above a header: one that names the user and the item, and is as wide as the next line."""
    if settings.header is not False:
        for number, (line, below) in enumerate(itertools.pairwise(lines[: _TITLE_LINES + 2])):
            with suppress(InputError):
                separator = settings.separator or _separator(line)
                names = _cells(line, separator)
                if names_both(names, settings) and len(names) == len(_cells(below, separator)):
                    return number
    return 0


def _cells(line: str, separator: str) -> list[str]:
    tidy = re.sub(" +", " ", line.strip(" ")) if separator == " " else line
    row = next(csv.reader([tidy.replace(separator, "\x1f")], delimiter="\x1f", skipinitialspace=True))
    return [cell.replace("\x1f", separator).strip() for cell in row]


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
