"""Reading a pandas, Polars or Arrow frame of events, by the rules by which the command reads a file."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.preparation.frame_times import microseconds
from tailwise.jobs.preparation.tables import frame_table
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columnar import spark_type
from tailwise.pipelines.logs.columns import are_times
from tailwise.pipelines.logs.fields import Steps, is_list
from tailwise.pipelines.logs.layout import SAMPLE_LINES, LogLayout, schema_layout
from tailwise.pipelines.logs.notes import check_time, on_charges, on_unused
from tailwise.pipelines.logs.plausibility import CONTROL, MOST_RATING, SPREADSHEET_ID, time_advice, time_limits
from tailwise.pipelines.settings import WHOLE_AS_FLOAT, InputSettings
from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.ids import PADDING
from tailwise.recmodels.data.ragged import Ints, Ragged, offsets_of

_EXACT_FLOATS = {16: 2**11, 32: 2**24, 64: 2**53}


@dataclass(frozen=True)
class Ids:
    """Distinct users or items, each as the text that a model holds and as the value that was given."""

    texts: pa.Array
    given: pa.Array

    @classmethod
    def of(cls, texts: pa.Array, given: pa.Array) -> tuple["Ids", Ints]:
        """Find the distinct ids of a column in the order in which they first appear, and each row's number."""
        encoded = texts.dictionary_encode()
        numbers = np.asarray(encoded.indices, dtype=np.int64)
        return cls(encoded.dictionary, given.take(np.unique(numbers, return_index=True)[1])), numbers

    def take(self, numbers: Ints) -> "Ids":
        return Ids(self.texts.take(numbers), self.given.take(numbers))

    def numbers_of(self, texts: pa.Array) -> Ints:
        """Look up ids, with -1 for those that are not here."""
        return indices_in(texts, self.texts)


@dataclass(frozen=True)
class Events:
    """The good rows of a frame, in its own order."""

    rows: pa.Table
    """``user`` and ``item`` as numbers, ``time`` in microseconds, and whichever other roles the frame has."""
    users: Ids
    items: Ids

    @property
    def timed(self) -> bool:
        return "time" in self.rows.column_names


def layout_of(frame: "nw.DataFrame[Any]", settings: InputSettings) -> LogLayout:
    """Find each role's column, by the frame's first rows."""
    head = frame_table(frame.head(SAMPLE_LINES))
    texts = (each.name for each in head.schema if spark_type(each.type) == pa.string())
    dated = [name for name in texts if are_times(head[name].to_pylist())]
    return schema_layout(head.schema, settings, dated=dated)


def role_columns(frame: "nw.DataFrame[Any]", layout: LogLayout) -> dict[str, pa.Array]:
    """Give each role's values, with a row for each element of the lists, if ids come in lists."""
    table = frame_table(frame.select(*dict.fromkeys(layout.steps(name)[0] for name in layout.columns.values())))
    found = {role: _field(table, layout.steps(name)) for role, name in layout.columns.items()}
    for role, separator in layout.cut.items():
        inside = pc.replace_substring_regex(found[role].cast(pa.string()), r"""^\s*[\[{]|[\]}]\s*$|['"]""", "")
        found[role] = pc.split_pattern_regex(inside, re.escape(separator) + "+" * (separator == " "))
    if not (lists := {role: own for role, own in found.items() if is_list(own.type)}):
        return found
    lengths, *others = (np.asarray(own.value_lengths().fill_null(0), dtype=np.int64) for own in lists.values())
    if any((own != lengths).any() for own in others):
        raise InputError(f"a row's lists in {' and '.join(layout.columns[role] for role in lists)} differ in length")
    rows = Ragged(np.arange(lengths.sum()), offsets_of(lengths))
    found = {role: own.flatten() if role in lists else own.take(rows.rows) for role, own in found.items()}
    return ({"sequence": pa.array(rows.places)} if "time" in found.keys() - lists.keys() else {}) | found


def _field(table: pa.Table, steps: Steps) -> pa.Array:
    values = table[steps[0]].combine_chunks()
    for step in steps[1:]:
        if is_list(values.type):
            offsets = offsets_of(np.asarray(values.value_lengths().fill_null(0)))
            values = pa.LargeListArray.from_arrays(offsets, pc.struct_field(values.flatten(), step))
        else:
            values = pc.struct_field(values, step)
    return values


def id_column(name: str, values: pa.Array) -> pa.Array:
    """Give a column of ids as text. A whole number is its digits, also where it is stored as a float."""
    with _naming(name, "hold ids, which are text or whole numbers"):
        if pa.types.is_floating(values.type):
            if (pc.max(pc.abs(values)).as_py() or 0) >= _EXACT_FLOATS[values.type.bit_width]:
                raise InputError(f"column {name} has ids too large for its floats to tell apart; read it as text")
            values = pc.if_else(pc.is_nan(values), None, values).cast(pa.int64())
        if pa.types.is_decimal(values.type) and values.type.scale:
            values = values.cast(pa.decimal256(76))
        return values.cast(pa.string())


def trimmed_ids(texts: pa.Array, settings: InputSettings) -> pa.Array:
    """Trim ids, and blank the placeholders. Ids that the command would take for damage are refused, or blanked too."""
    texts = pc.utf8_trim(texts, PADDING)
    texts = pc.if_else(pc.is_in(texts, pa.array(["", *settings.missing_ids])), None, texts)
    if settings.whole_ids:
        texts = pc.replace_substring_regex(texts, WHOLE_AS_FLOAT, r"\1")
    damage = {
        "is longer than input.max_id_length": pc.greater(pc.utf8_length(texts), settings.max_id_length),
        "holds a control character": pc.match_substring_regex(texts, CONTROL),
        "was rounded by a spreadsheet; export the ids as text": pc.match_substring_regex(texts, SPREADSHEET_ID),
    }
    for cause, marks in damage.items():
        if settings.damage == "refuse" and pc.any(marks).as_py():
            raise InputError(f"the id {texts.filter(marks)[0].as_py()[:60]!r} {cause}")
        texts = pc.if_else(marks, None, texts)
    return texts


def read_events(frame: "nw.DataFrame[Any]", settings: InputSettings, first: bool = False) -> Events:
    """Read a frame. A row that lacks an id or a time is left out with a warning, where the command rejects it.

    Of the ``first`` frame of a model, what the command would note is said in warnings.
    """
    if not len(frame):
        raise InputError("the frame has no rows")
    layout = layout_of(frame, settings.model_copy(update={"list_id": False}))
    check_time(layout)
    names, given = {"sequence": "a list"} | layout.columns, role_columns(frame, layout)
    clock, count = given.pop("clock", None), len(given["user"])
    typed = {role: _typed(role, names[role], values, clock, settings) for role, values in given.items()}
    typed |= _plausible(typed, names, settings)
    needed = [role for role in typed if role not in ("rating", "event_type", "weight", "basket")]
    good = np.logical_and.reduce([np.asarray(typed[role].is_valid()) for role in needed])
    if bad := count - int(good.sum()):
        lacking = ", ".join(f"{typed[r].null_count:,} in {names[r]}" for r in needed if typed[r].null_count)
        words = f"{bad:,} of {count:,} rows lack a value ({lacking})"
        if not good.any() or bad > settings.max_rejected * count:
            raise InputError(f"{words}; drop them, or raise input.max_rejected")
        warnings.warn(f"{words}, and are left out", stacklevel=3)
    rows = {role: values.filter(good) for role, values in typed.items()}
    users, rows["user"] = Ids.of(rows["user"], given["user"].filter(good))
    items, rows["item"] = Ids.of(rows["item"], given["item"].filter(good))
    for note in (*on_unused(layout, settings), *on_charges(items.texts)) if first else ():
        warnings.warn(note, stacklevel=3)
    return Events(pa.table(rows), users, items)


def _plausible(typed: dict[str, pa.Array], names: dict[str, str], settings: InputSettings) -> dict[str, pa.Array]:
    """Blank the times that the command would reject. Numbers that are all too early still give an order."""
    if "rating" in typed and (pc.quantile(pc.abs(typed["rating"]), 0.5)[0].as_py() or 0) >= MOST_RATING:
        _refuse(names["rating"], "ratings, not millions; name another with input.rating, or set that to false")
    if "time" not in typed or typed["time"].null_count == len(typed["time"]):
        return {}
    times, (first, last) = typed["time"], (int(moment.timestamp()) * 10**6 for moment in time_limits(settings))
    inside = pc.and_(pc.greater_equal(times, first), pc.less(times, last))
    advice = time_advice(pc.max(times).as_py())
    if pc.max(times).as_py() < first and settings.earliest is None and "time_format" not in advice:
        warnings.warn(f"column {names['time']} is no plausible time: {advice}", stacklevel=4)
        return {}
    if pc.mean(inside).as_py() < 1 - settings.max_rejected:
        _refuse(names["time"], f"plausible times: {time_advice(times.filter(pc.invert(inside))[0].as_py())}")
    return {"time": pc.if_else(inside, times, None)}


def _typed(role: str, name: str, values: pa.Array, clock: pa.Array | None, settings: InputSettings) -> pa.Array:
    if role in ("user", "item", "basket"):
        return trimmed_ids(id_column(name, values), settings)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_finite(values), values, None)
    with _naming(name, f"hold the {role.replace('_', ' ')}"):
        if role == "time":
            times = microseconds(values, clock, settings)
            unread = values.filter(pc.and_(times.is_null(), values.is_valid()))
            if len(unread) > settings.max_rejected * len(values) or len(unread) == len(values):
                _refuse(name, f"times, not {unread[0].as_py()!r}; give input.time_format, such as dd/MM/yyyy")
            return times
        if spark_type(values.type) == pa.string():
            values = pc.utf8_trim(values.cast(pa.string()), PADDING)
            values = values if role == "event_type" else _numbers(values, role == "label", settings)
        if role == "label":
            return _labels(name, values.cast(pa.float64()))
        if role == "event_type":
            return values.cast(pa.string())
        return values if pa.types.is_integer(values.type) else values.cast(pa.float64())


def _numbers(texts: pa.Array, truths: bool, settings: InputSettings) -> pa.Array:
    """Read text as numbers, with a point or a comma, and perhaps the words for true and false as 1 and 0."""
    texts = pc.if_else(pc.is_in(texts, pa.array(["", *settings.missing_ids])), None, texts)
    for words, number in (("t|true|y|yes", "1"), ("f|false|n|no", "0")) if truths else ():
        texts = pc.replace_substring_regex(texts, f"(?i)^({words})$", number)
    return pc.replace_substring(texts, ",", ".").cast(pa.float64())


def _labels(name: str, counts: pa.Array) -> pa.Array:
    if any(count < 0 or count % 1 for count in counts.drop_null().unique().to_pylist()):
        _refuse(name, "only 0 and 1, or counts; set input.label to another column, or to false")
    return pc.greater(counts, 0).cast(pa.int8())


def _refuse(name: str, wanted: str) -> NoReturn:
    raise InputError(f"column {name} must hold {wanted}")


@contextmanager
def _naming(name: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"column {name} cannot {purpose}: {error.args[0]}") from error
