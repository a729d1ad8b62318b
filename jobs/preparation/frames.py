"""Reading a pandas, Polars or Arrow frame of events, whose columns have their types already."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import named_roles
from tailwise.pipelines.logs.plausibility import MOST_RATING, time_advice, time_limits
from tailwise.pipelines.settings import InputSettings
from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.ragged import Ints

_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1}
_UNIT_FROM_SIZE = ((10**11, "s"), (10**14, "ms"), (10**17, "us"))
"""1e11 is the year 5138 in seconds and 1973 in milliseconds."""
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


def as_frame(frame: object) -> "nw.DataFrame[Any]":
    """Wrap any eager frame, with its columns' names as text."""
    found = nw.from_native(frame, eager_only=True, pass_through=True)
    if not isinstance(found, nw.DataFrame):
        kind = f"{type(frame).__module__.partition('.')[0]}.{type(frame).__name__}"
        raise InputError(
            f"give a pandas, Polars or Arrow frame, not a {kind}; collect a lazy one first, and for a path or a Spark "
            "DataFrame use tailwise.open(lake).run(log)"
        )
    return found.rename({name: str(name) for name in found.columns})


def role_columns(frame: "nw.DataFrame[Any]", settings: InputSettings) -> dict[str, tuple[str, pa.Array]]:
    """Find each role's column as the command does, and give its name and values. The others are never converted."""
    found = {}
    for role, index in named_roles(frame.columns, settings).items():
        name = frame.columns[index]
        with _naming(name, f"hold the {role}"):
            values = frame.select(name).to_arrow().column(0).combine_chunks()
        found[role] = name, values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    return found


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


def read_events(frame: "nw.DataFrame[Any]", settings: InputSettings) -> Events:
    """Read a frame. A row that lacks an id or a time is left out with a warning, where the command rejects it."""
    if not len(frame):
        raise InputError("the frame has no rows")
    columns = role_columns(frame, settings.model_copy(update={"list_id": False}))
    typed = {role: _typed(role, name, values, settings) for role, (name, values) in columns.items()}
    typed |= _plausible(typed, {role: name for role, (name, _) in columns.items()}, settings)
    needed = [role for role in typed if role not in ("rating", "event_type", "weight", "basket")]
    good = np.logical_and.reduce([np.asarray(typed[role].is_valid()) for role in needed])
    if bad := len(frame) - int(good.sum()):
        lacking = ", ".join(f"{typed[r].null_count:,} in {columns[r][0]}" for r in needed if typed[r].null_count)
        words = f"{bad:,} of {len(frame):,} rows lack a value ({lacking})"
        if not good.any() or bad > settings.max_rejected * len(frame):
            raise InputError(f"{words}; drop them, or raise input.max_rejected")
        warnings.warn(f"{words}, and are left out", stacklevel=3)
    rows = {role: values.filter(good) for role, values in typed.items()}
    users, rows["user"] = Ids.of(rows["user"], columns["user"][1].filter(good))
    items, rows["item"] = Ids.of(rows["item"], columns["item"][1].filter(good))
    return Events(pa.table(rows), users, items)


def _plausible(typed: dict[str, pa.Array], names: dict[str, str], settings: InputSettings) -> dict[str, pa.Array]:
    """Blank the times that the command would reject. Numbers that are all too early still give an order."""
    if "rating" in typed and (pc.quantile(pc.abs(typed["rating"]), 0.5)[0].as_py() or 0) >= MOST_RATING:
        _refuse(names["rating"], "ratings, not millions; name another with input.rating, or set that to false")
    if "time" not in typed or typed["time"].null_count == len(typed["time"]):
        return {}
    times, (first, last) = typed["time"], (int(moment.timestamp()) * 10**6 for moment in time_limits(settings))
    inside = pc.and_(pc.greater_equal(times, first), pc.less(times, last))
    if pc.max(times).as_py() < first and settings.earliest is None:
        warnings.warn(
            f"column {names['time']} is no plausible time: {time_advice(pc.max(times).as_py())}", stacklevel=4
        )
        return {}
    if pc.mean(inside).as_py() < 1 - settings.max_rejected:
        _refuse(names["time"], f"plausible times: {time_advice(times.filter(pc.invert(inside))[0].as_py())}")
    return {"time": pc.if_else(inside, times, None)}


def _typed(role: str, name: str, values: pa.Array, settings: InputSettings) -> pa.Array:
    if role in ("user", "item", "basket"):
        texts = pc.utf8_trim(id_column(name, values), " \t\xa0")
        return pc.if_else(pc.is_in(texts, pa.array(["", *settings.missing_ids])), None, texts)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_finite(values), values, None)
    with _naming(name, f"hold the {role.replace('_', ' ')}"):
        if role == "time":
            return _microseconds(name, values, settings)
        if role == "label":
            return _labels(name, values.cast(pa.float64()))
        if role == "event_type":
            return values.cast(pa.string())
        return values if pa.types.is_integer(values.type) else values.cast(pa.float64())


def _labels(name: str, counts: pa.Array) -> pa.Array:
    if any(count < 0 or count % 1 for count in counts.drop_null().unique().to_pylist()):
        _refuse(name, "only 0 and 1, or counts; set input.label to another column, or to false")
    return pc.greater(counts, 0).cast(pa.int8())


def _refuse(name: str, wanted: str) -> NoReturn:
    raise InputError(f"column {name} must hold {wanted}")


def _microseconds(name: str, values: pa.Array, settings: InputSettings) -> pa.Array:
    """Give times since 1970. One with no zone is UTC, and a number's unit goes by its size unless it is set."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False).cast(pa.int64())
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        _refuse(name, "times or numbers, not text; convert it first, as pandas.to_datetime does")
    numbers = values.cast(pa.int64() if pa.types.is_integer(values.type) else pa.float64()).fill_null(0).to_numpy()
    in_unit = {unit: numbers * factor for unit, factor in _MICROSECONDS.items()} | {"ns": numbers // 1000}
    small = [np.abs(numbers) < below for below, _ in _UNIT_FROM_SIZE]
    micros = (
        in_unit[settings.time_unit]
        if settings.time_unit in in_unit
        else np.select(small, [in_unit[unit] for _, unit in _UNIT_FROM_SIZE], in_unit["ns"])
    )
    return pa.array(micros.astype(np.int64), mask=np.asarray(values.is_null()))


@contextmanager
def _naming(name: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"column {name} cannot {purpose}: {error.args[0]}") from error
