"""Values that can be read, but show that a column has been taken for what it is not. Needs no Spark."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta

import numpy as np

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import ISO_TIME
from tailwise.pipelines.logs.layout import LogLayout
from tailwise.pipelines.settings import InputSettings

TOO_EARLY, TOO_LATE, HUGE_RATING = "time before input.earliest", "time after input.latest", "rating in the millions"
MOST_RATING = 1e7
SPREADSHEET_ID = r"^\d([.,]\d+)?E\+\d\d$"
CONTROL = r"[\x00-\x03\x1c-\x1f]"
"""The control characters that separate cells, or that a wrong encoding leaves."""
CONTROL_IN_ID = "control character in an id"
_EARLIEST = date(1980, 1, 1)
"""After 202503311230 milliseconds, which is a minute written as a number."""
_DAY = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
_DATES_AS_NUMBERS = {
    _DAY: "time_format=yyyyMMdd",
    _DAY + r"[0-2]\d": "time_format=yyyyMMddHH",
    _DAY + r"[0-2]\d[0-5]\d": "time_format=yyyyMMddHHmm",
    _DAY + r"[0-2]\d[0-5]\d[0-5]\d": "time_format=yyyyMMddHHmmss",
    r"[34]\d{4}": "time_unit=spreadsheet",  # 1982 to 2036
}
_UNIX_TIME = r"(9|1[0-7])\d{8}(\d{3})?"
_PRINTED_LIST = r"\[.*[, ].*\]|\d+([ ,|]\d+){2,}"
_FEWEST_ROWS = 5


def time_limits(settings: InputSettings) -> tuple[datetime, datetime]:
    """Give the first moment that an event may have, and the first that it may not."""
    first = settings.earliest or (date.min if settings.time_unit == "s" else _EARLIEST)
    last = min(settings.latest or datetime.now(UTC).date() + timedelta(366), date.max - timedelta(1))
    return datetime.combine(first, time(), UTC), datetime.combine(last + timedelta(1), time(), UTC)


def time_advice(micros: int) -> str:
    """Say what the user can do about an implausible time."""
    read = f"it is read as {np.datetime64(micros, 'us').astype('datetime64[D]')}"
    for pattern, setting in _DATES_AS_NUMBERS.items():
        if re.fullmatch(pattern, str(micros // (10**3 if "mm" in setting else 10**6))):
            return f"{read}; if it is a date, read it with --set input.{setting}"
    return (
        f"{read}; name another column with input.time, read none with --set input.time=false, "
        "make a counter input.sequence, or move input.earliest or input.latest"
    )


def check_items(items: Sequence[str], layout: LogLayout, settings: InputSettings) -> None:
    """Refuse a guessed column whose first items are times or lists. One that the config names is believed."""
    if settings.columns["item"] is not None:
        return
    counted = layout.placed and "time" not in layout.roles and len(set(items)) >= _FEWEST_ROWS
    where, key = f"the item, {layout.columns['item']},", settings.key("item")
    if _share(items, ISO_TIME) > 0.5 or (counted and _share(items, _UNIX_TIME) == 1):
        raise InputError(
            f"{where} holds times such as {items[0]!r}; give each column's name or number, with "
            f"--set {settings.key('user')}=… --set {key}=… --set input.time=…"
        )
    if not layout.cut and _share(items, _PRINTED_LIST) > 0.5:
        raise InputError(
            f"{where} holds lists such as {items[0][:80]!r}; cut them with input.list_separator, "
            f"or name the column with {key} if each is one id"
        )


def count_rows(users: Sequence[str], layout: LogLayout, settings: InputSettings) -> bool:
    """Whether the users of a column that was guessed by its place rise by one from row to row."""
    if not layout.placed or settings.user is not None or len(users) < _FEWEST_ROWS or _share(users, r"\d{1,18}") < 1:
        return False
    return len({int(user) - row for row, user in enumerate(users)}) == 1


def _share(texts: Sequence[str], pattern: str) -> float:
    return sum(bool(re.fullmatch(pattern, text[:200], re.ASCII)) for text in texts) / max(len(texts), 1)
