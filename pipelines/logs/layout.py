"""How a log's files are laid out, learned from their first lines or their schemas. Needs no Spark."""

import csv
import json
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailwise.pipelines.errors import EmptyLogError, InputError
from tailwise.pipelines.logs.columnar import footer, spark_type
from tailwise.pipelines.logs.columns import (
    Roles,
    are_times,
    further_roles,
    named_roles,
    names_both,
    names_columns,
    placed_roles,
    with_time,
)
from tailwise.pipelines.logs.delimited import check_first_row, divided
from tailwise.pipelines.logs.fields import Leaf, Steps, nested_fields, record_leaves, schema_leaves
from tailwise.pipelines.logs.files import COLUMNAR, Log
from tailwise.pipelines.logs.text import cells_of, count_lines, first_lines, unended_line
from tailwise.pipelines.settings import InputSettings

SAMPLE_LINES = 200
_OPEN_FILES = 8  # at once, since an object store takes long to answer
_SCANNED = 1 << 30
"""The characters of a log that are checked before Spark starts. Spark makes the same checks on all of it."""
_FORMAT_NAMES = {"parquet": "Parquet", "orc": "ORC", "arrow": "Arrow"}


@dataclass(frozen=True)
class LogLayout:
    """The columns of a log's files, the role of each, and how their text is divided."""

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
    """Of the first rows of text, as written."""
    folders: dict[str, set[str]] = field(default_factory=dict)
    """The last of the ``names``, which the files' folders hold, with their values."""
    lists: dict[str, Steps] = field(default_factory=dict)
    """For each role whose values lie in a list, the field that is that list."""
    cut: dict[str, str] = field(default_factory=dict)
    """For each role whose text is a list, its separator."""
    numbers: set[str] = field(default_factory=set)
    """The roles whose values are numbers, and not text that looks like them."""
    lines: int | None = None
    """How many the files have, or how many rows their footers claim. None where the driver has not counted all."""
    stored: dict[str, pa.Schema] = field(default_factory=dict)
    """The columns that are read of each columnar file, by its name."""
    foreign: bool = False
    """Spark cannot read some of those."""
    stray_quotes: set[Path] = field(default_factory=set)
    """The files whose lines are rows, whatever their quotes say."""
    dated: list[str] = field(default_factory=list)
    """Where no name tells the time, the columns that hold times. If there is one, it is the time."""

    @property
    def columns(self) -> dict[str, str]:
        return {role: self.names[index] for role, index in self.roles.items()}

    @property
    def width(self) -> int:
        """How many of the columns stand in the files themselves."""
        return len(self.names) - len(self.folders)

    @property
    def own(self) -> dict[str, str]:
        """The ``columns`` that do."""
        return {role: self.names[index] for role, index in self.roles.items() if index < self.width}

    @property
    def placed(self) -> bool:
        """Whether the columns have no names."""
        return self.separator is not None and not self.headers

    def steps(self, name: str) -> Steps:
        return self.nested.get(name, (name,))

    def __str__(self) -> str:
        columns = ", ".join(f"{role} = {name}" for role, name in self.columns.items())
        separated = f"; separated by {self.separator!r}" if self.separator else ""
        return columns + separated + (f"; lines skipped above the header: {self.titles}" if self.titles else "")


def find_layout(log: Log, settings: InputSettings) -> LogLayout:
    """Find the layout that all the files share. Empty files have none, and are passed over."""
    layouts: dict[Path, LogLayout] = {}
    unscanned, lines = _SCANNED, []
    with ExitStack() as stack:
        stack.callback((pool := ThreadPoolExecutor(_OPEN_FILES)).shutdown, cancel_futures=True)
        found = pool.map(partial(_of_file, log, settings), log.files)
        for file in log.files:
            try:
                scanned = log.format not in COLUMNAR and unscanned > 0
                read, count = count_lines(file, settings, unscanned) if scanned else (0, None)
                unscanned -= read
                if layout := next(found):
                    layouts[file] = layout
                lines.append(layouts[file].lines if log.format in COLUMNAR else count)
            except pa.ArrowException as error:
                raise InputError(f"{file}: it is cut short, or is not {_FORMAT_NAMES[log.format]} ({error})") from error
            except (InputError, OSError, csv.Error, zlib.error) as error:
                raise InputError(f"{file}: {error}") from error
    if not layouts:
        raise EmptyLogError(f"{log.files[0]} is empty")
    return replace(_shared(layouts), lines=None if None in lines else sum(filter(None, lines)))


def _of_file(log: Log, settings: InputSettings, file: Path) -> LogLayout | None:
    if log.format == "xml":
        raise InputError("only a catalogue can be XML; save a log as CSV")
    if log.format in COLUMNAR:
        return _columnar(log, file, settings)
    if not (first := first_lines(file, settings, SAMPLE_LINES)):
        return None
    layout = (_text if log.format == "text" else _json)(log, file, first, settings)
    if settings.damage == "refuse":
        _check_end(unended_line(file, settings), layout)
    return layout


def _shared(layouts: dict[Path, LogLayout]) -> LogLayout:
    (first, shared), every = next(iter(layouts.items())), layouts.values()
    for file, layout in layouts.items():
        if _shape(layout) != _shape(shared):
            raise InputError(
                f"the files' columns differ: {first} has {', '.join(shared.names)}, but {file} has "
                f"{', '.join(layout.names)}; ingest each kind by itself, with a glob"
            )
    return replace(
        shared,
        headers=set().union(*(layout.headers for layout in every)),
        titles=max(layout.titles for layout in every),
        multiline=any(layout.multiline for layout in every),
        folders={name: set().union(*(layout.folders.get(name, ()) for layout in every)) for name in shared.folders},
        lists={role: steps for layout in every for role, steps in layout.lists.items()},
        numbers=set().union(*(layout.numbers for layout in every)),
        stored={name: schema for layout in every for name, schema in layout.stored.items()},
        foreign=any(layout.foreign for layout in every),
        stray_quotes=set().union(*(layout.stray_quotes for layout in every)),
    )


def _shape(layout: LogLayout) -> object:
    if layout.separator is None:
        return layout.columns, layout.own
    return layout.columns | {role: layout.roles[role] for role in layout.own}, layout.separator, layout.width


def schema_layout(
    schema: pa.Schema, settings: InputSettings, more: Iterable[str] = (), dated: Iterable[str] = ()
) -> LogLayout:
    """Lay out a table. ``more`` are the columns that its folders hold, and the ``dated`` ones hold times as text."""
    leaves = [leaf._replace(value=spark_type(leaf.value)) for leaf in schema_leaves(schema)]
    numeric = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    numbers = {leaf.steps for leaf in leaves if any(test(leaf.value) for test in numeric)}
    typed = [each.name for each in schema if pa.types.is_timestamp(each.type) or pa.types.is_date(each.type)]
    return _named(leaves, numbers, [*typed, *dated], settings, more)


def _named(
    leaves: list[Leaf], numbers: set[Steps], dated: list[str], settings: InputSettings, more: Iterable[str]
) -> LogLayout:
    by_name = {".".join(leaf.steps): leaf for leaf in sorted(leaves, key=lambda leaf: len(leaf.lists))}
    names = list(dict.fromkeys(".".join(leaf.steps) for leaf in leaves))
    folders = [name for name in more if name not in by_name]
    roles = named_roles(names, settings, folders)
    if roles["item"] < len(names) and (lists := by_name[names[roles["item"]]].lists):  # its neighbours come next
        beside = {index: by_name[name].steps[-1] for index, name in enumerate(names) if by_name[name].lists == lists}
        roles = further_roles(roles, beside, settings)
    roles, dated = with_time(roles, names, dated, settings)
    used = {role: by_name[names[index]] for role, index in roles.items() if index < len(names)}
    of_ids = any(used[role].lists for role in ("user", "item") if role in used)
    for role, leaf in list(used.items()):
        if len(leaf.lists) > of_ids and settings.columns[role] is None and role not in ("user", "item"):
            del roles[role], used[role]
        elif len(leaf.lists) > of_ids:
            what = "lists of lists" if of_ids else "lists, and the user and the item do not"
            raise InputError(f"{'.'.join(leaf.steps)} holds {what}; name another column with {settings.key(role)}")
    return LogLayout(
        [*names, *folders],
        roles,
        nested={name: leaf.steps for name, leaf in by_name.items()},
        folders={name: set() for name in folders},
        lists={role: leaf.lists[0] for role, leaf in used.items() if leaf.lists},
        cut=_cut(roles, settings),
        dated=dated,
        numbers={role for role, leaf in used.items() if leaf.steps in numbers} | _whole(settings),
    )


def _cut(roles: Roles, settings: InputSettings) -> dict[str, str]:
    separator = settings.list_separator
    return {role: separator for role in settings.list_columns if role in roles} if separator else {}


def _whole(settings: InputSettings) -> set[str]:
    return {"user", "item"} if settings.whole_ids else set()


def _in_folders(layout: LogLayout, values: dict[str, str]) -> LogLayout:
    return replace(layout, folders={name: {values[name]} for name in layout.folders})


def _columnar(log: Log, file: Path, settings: InputSettings) -> LogLayout:
    schema, rows, foreign = footer(file, log.format)
    layout = _in_folders(schema_layout(schema, settings, folders := log.folders(file)), folders)
    wanted = set(map(layout.steps, layout.own.values()))
    used = [leaf._replace(value=spark_type(leaf.value)) for leaf in schema_leaves(schema) if leaf.steps in wanted]
    stored = pa.schema(nested_fields(used))
    return replace(layout, lines=rows, stored={log.name(file): stored}, foreign=bool(foreign & set(stored.names)))


def _text(log: Log, file: Path, lines: list[str], settings: InputSettings) -> LogLayout:
    if settings.format == "auto" and _record(lines[0]):
        raise InputError("its lines are JSON; read them with --set input.format=json")
    is_header = None if settings.header is False else partial(names_both, settings=settings)
    (titles, separator, body, multiline), folders = divided(lines, settings, is_header), log.folders(file)
    rows, dated = [cells_of(line, separator) for line in body], []

    if names_columns(rows[0], settings, list(folders)) if settings.header is None else settings.header:
        names, *rows = rows
        more = [name for name in folders if name not in names]
        roles, headers = named_roles(names, settings, more), {*titles, body[0]}
        dated = [name for at, name in enumerate(names) if are_times(row[at] for row in rows if len(row) == len(names))]
        roles, dated = with_time(roles, names, dated, settings)
    else:
        check_first_row(rows, settings)
        widths, numbered = [len(row) for row in rows], (n for n in settings.columns.values() if isinstance(n, int))
        width = max([2, *numbered]) if separator == settings.list_separator else max(widths, key=widths.count)
        names, more, headers = [f"column {index + 1}" for index in range(width)], list(folders), set()
        roles = further_roles(placed_roles(rows, width, settings), dict(enumerate(more, width)), settings)
    time = roles.get("time", len(names))
    return LogLayout(
        [*names, *more],
        roles,
        separator,
        headers,
        len(titles),
        dated=dated,
        multiline=bool(multiline),
        times=[row[time] for row in rows if time < len(row) == len(names) and row[time]],
        folders={name: {folders[name]} for name in more},
        cut=_cut(roles, settings),
        numbers=_whole(settings),
        stray_quotes={file} if multiline is False else set(),
    )


def _check_end(line: str, layout: LogLayout) -> None:
    """A last row with no line end was cut if it lacks cells, or ends in a time shorter than all the others'."""
    if not line or layout.multiline:
        return
    if layout.separator is None:
        cut = _record(line) is None
    else:
        cells, widths = cells_of(line, layout.separator), {len(time) for time in layout.times[:-1]}
        ends_in_time = layout.roles.get("time") == len(cells) - 1 and len(widths) == 1 and len(layout.times) > 2
        cut = len(cells) < layout.width or (ends_in_time and len(cells[-1]) < min(widths))
    if cut:
        raise InputError(
            f"it seems cut short, as it ends in {line[-80:]!r} with no line end; deliver it again, "
            "or set input.damage=reject to read it as it is"
        )


def _json(log: Log, file: Path, lines: list[str], settings: InputSettings) -> LogLayout:
    leaves = [leaf for record in map(_record, lines) if record for leaf in record_leaves(record)]
    if not leaves:  # Spark rejects single lines that are no objects
        raise InputError("JSON must have one object on each line, with no list around them")
    parents = {leaf.steps[:depth] for leaf in leaves for depth in range(1, len(leaf.steps))}  # null in some rows
    leaves = [leaf for leaf in leaves if leaf.steps not in parents]
    numbers = {leaf.steps for leaf in leaves if type(leaf.value) in (int, float)}
    tops = dict.fromkeys(leaf.steps for leaf in leaves if len(leaf.steps) == 1 and not leaf.lists)
    dated = [top[0] for top in tops if are_times(leaf.value for leaf in leaves if leaf.steps == top)]
    return _in_folders(_named(leaves, numbers, dated, settings, folders := log.folders(file)), folders)


def _record(line: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line), dict):
            list(record_leaves(record))  # which may be nested too deeply
            return record
    return None
