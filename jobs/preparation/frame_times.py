"""A frame's times, from whatever the command would read in a file: timestamps, numbers or text."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.worded_dates import MONTHS, WORDED_DATE
from tailwise.pipelines.settings import InputSettings

_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1}
_UNIT_FROM_SIZE = ((10**11, "s"), (10**14, "ms"), (10**17, "us"))
"""1e11 is the year 5138 in seconds and 1973 in milliseconds."""
_DAYS_TO_1970, _EPOCH = 25_569, datetime(1970, 1, 1, tzinfo=UTC)
_CODES = {"yy": "%y", "MMMM": "%B", "MMM": "%b", "EEEE": "%A", "y": "%Y", "M": "%m", "d": "%d", "H": "%H", "h": "%I"}
_CODES |= {"m": "%M", "s": "%S", "S": "%f", "a": "%p", "E": "%a", "D": "%j", "z": "%Z"} | dict.fromkeys("XxZ", "%z")
"""Python's for the letters of a Spark pattern."""


def microseconds(values: pa.Array, clock: pa.Array | None, settings: InputSettings) -> pa.Array:
    """Give times since 1970, and null for those that cannot be read. One with no zone is UTC."""
    if clock is not None:
        days = pc.replace_substring_regex(pc.utf8_trim_whitespace(values.cast(pa.string())), r" 00:00:00(\.0+)?$", "")
        values = pc.binary_join_element_wise(days, clock.cast(pa.string()), " ")
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False).cast(pa.int64())
    numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    if numeric and not settings.time_format:
        return _of_numbers(values, settings.time_unit)
    texts = pc.utf8_trim_whitespace((values.cast(pa.int64()) if numeric else values).cast(pa.string()))
    if not settings.time_format and pc.mean(digits := pc.match_substring_regex(texts, r"^-?\d+([.,]\d*)?$")).as_py():
        numbers = pc.if_else(digits, pc.replace_substring(texts, ",", "."), None).cast(pa.float64())
        return pc.coalesce(_of_numbers(numbers, settings.time_unit), _of_texts(pc.if_else(digits, None, texts), None))
    return _of_texts(texts, settings.time_format and re.sub(r"'[^']*'|([a-zA-Z])\1*|%", _code, settings.time_format))


def _of_numbers(values: pa.Array, unit: str) -> pa.Array:
    numbers = values.cast(pa.int64() if pa.types.is_integer(values.type) else pa.float64()).fill_null(0).to_numpy()
    in_unit = {name: numbers * factor for name, factor in _MICROSECONDS.items()} | {"ns": numbers // 1000}
    if unit == "spreadsheet":
        in_unit[unit] = np.round((numbers - _DAYS_TO_1970) * 86_400) * 10**6
    small = [np.abs(numbers) < below for below, _ in _UNIT_FROM_SIZE]
    by_size = np.select(small, [in_unit[name] for _, name in _UNIT_FROM_SIZE], in_unit["ns"])
    return pa.array(in_unit.get(unit, by_size).astype(np.int64), mask=np.asarray(values.is_null()))


def _of_texts(texts: pa.Array, pattern: str | None) -> pa.Array:
    distinct = texts.dictionary_encode()
    return pa.array([_parsed(own, pattern) for own in distinct.dictionary.to_pylist()], pa.int64()).take(
        distinct.indices
    )


def _parsed(text: str, pattern: str | None) -> int | None:
    with suppress(ValueError, re.error):
        if pattern:
            time = datetime.strptime(text, pattern)
        else:
            if worded := re.match(WORDED_DATE, text):
                month = MONTHS.index((worded[2] or worded[3]).lower()) + 1
                text = worded.expand(rf"\5-{month}-\1\4\6")
            text = re.sub(r"\b(\d)(?=[-: T]|$)(?<![.+]\d)", r"0\1", re.sub(r"^(\d{4})/(\d+)/", r"\1-\2-", text))
            time = datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$| (?=[-+]\d\d)", "", text))
        return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return None


def _code(found: re.Match[str]) -> str:
    if not found[1]:
        return found[0].strip("'").replace("%", "%%")
    if not (code := _CODES.get(found[0], _CODES.get(found[1]))):
        raise InputError("input.time_format is not a Spark datetime pattern, such as dd/MM/yyyy HH:mm")
    return code
