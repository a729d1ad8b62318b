"""Counting a log's good and bad rows, and refusing one with too many bad ones or with misread columns."""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines.errors import EmptyLogError, InputError
from tailwise.pipelines.logs import plausibility
from tailwise.pipelines.logs.cells import ROUNDED
from tailwise.pipelines.logs.files import Log
from tailwise.pipelines.logs.layout import LogLayout
from tailwise.pipelines.logs.lines import NESTED_ID
from tailwise.pipelines.logs.text import LONG_LINE, WRONG_BYTES
from tailwise.pipelines.settings import InputSettings

_SAMPLE_ROWS = 200
_AS_TEXT = "export the log again with its ids as text"
_DAMAGE = {
    "not UTF-8": WRONG_BYTES,
    "line too long": LONG_LINE,
    "id too long": "check which columns are read, or raise input.max_id_length",
    plausibility.CONTROL_IN_ID: "if it separates the cells, name it in input.separator",
    "id rounded by a spreadsheet": _AS_TEXT,
    ROUNDED: _AS_TEXT,
}
"""One such row says that more is wrong than that row."""
_HINTS = _DAMAGE | {
    "unreadable time": (
        "give input.time_format, such as dd/MM/yyyy, or name another column with input.time, and with input.clock one "
        "that holds only the time of day; --set input.time=false reads none"
    ),
    "placeholder for the user": "name another column with {user}, or change input.missing_ids",
    "placeholder for the item": "name another column with {item}, or change input.missing_ids",
    NESTED_ID: "name a field inside it, as in {item}=OUTER.INNER, or cut a list with input.list_separator",
    plausibility.HUGE_RATING: "name another column with input.rating, or read none with --set input.rating=false",
}
_HINTS |= {
    reason: f"name another column with input.{role}, or read none with --set input.{role}=false"
    for role, wrong in (("rating", "is not a number"), ("label", "is not 0 or 1"), ("sequence", "is not a number"))
    for reason in (f"{role} {wrong}", f"no {role}")
}


@dataclass(frozen=True)
class RowCounts:
    """How many of a log's rows are good, and why the others are bad."""

    good: int
    reasons: dict[str, int]
    """The bad rows, by cause."""
    lines: int
    """How many lines, or rows of a table, gave those. One that holds a list gives several."""
    float_id: str | None
    """One of the good ids that are written as floats."""
    one_instant: int | None
    """In microseconds, the time that all good rows have, if they do."""


def row_counts(rows: DataFrame) -> RowCounts:
    lacking = {name: F.lit(None) for name in ("element", "float_id", "event_time") if name not in rows.columns}
    moment, first = F.unix_micros(F.col("event_time").cast("timestamp")), F.coalesce("element", F.lit(0)) == 0
    sums = F.count("*"), F.count_if(first), F.max("float_id"), F.when(F.min(moment) == F.max(moment), F.min(moment))
    found = {reason: own for reason, *own in rows.withColumns(lacking).groupBy("reason").agg(*sums).collect()}
    lines = sum(own[1] for own in found.values())
    good, _, float_id, instant = found.pop(None, (0, 0, None, None))
    return RowCounts(good, {reason: own[0] for reason, own in found.items()}, lines, float_id, instant)


def check_rejects(rows: DataFrame, found: RowCounts, log: Log, settings: InputSettings) -> None:
    good, reasons, bad = found.good, found.reasons, sum(found.reasons.values())
    if not good + bad:
        raise EmptyLogError(f"{log.label} has no rows")
    damage = [reason for reason in reasons if reason in _DAMAGE and settings.damage == "refuse"]
    if damage or not good or bad > settings.max_rejected * (good + bad):
        reason = max(damage or reasons, key=lambda reason: reasons[reason])
        own = rows.where(F.col("reason") == reason)
        example = own.select(F.substring("raw", 1, 200)).take(1)[0][0]
        hint = _HINTS.get(reason, "check the separator and the columns with `tailwise inspect`")
        hint = hint.format(user=settings.key("user"), item=settings.key("item"))
        if reason in (plausibility.TOO_EARLY, plausibility.TOO_LATE):
            hint = plausibility.time_advice(own.select(F.unix_micros("event_time")).take(1)[0][0])
        if reason.endswith(" fields") and example.count('"') % 2:
            hint = "if quoted cells hold line breaks, set input.multiline=true"
        escape = ", or set input.damage=reject" if damage else ", or raise input.max_rejected"
        raise InputError(
            f"{log.label}: {bad:,} of {good + bad:,} rows are bad, {reasons[reason]:,} of them for this reason: "
            f"{reason}, as in {example!r}; {hint}{escape * bool(good)}"
        )


def check_ids(rows: DataFrame, log: Log, layout: LogLayout, settings: InputSettings, first: bool) -> None:
    """Refuse a log whose guessed item or user is something else. Only a lake's ``first`` must have a user twice."""
    rows = rows.dropna(subset=["user_id", "item_id"])
    sample = rows.select("user_id", "item_id").take(_SAMPLE_ROWS)
    try:
        plausibility.check_items([item for _, item in sample], layout, settings)
    except InputError as error:
        raise InputError(f"{log.label}: {error}") from None
    counting = first and plausibility.count_rows([user for user, _ in sample], layout, settings)
    if counting and rows.groupBy("uri", "user_id").count().where("count > 1").isEmpty():
        raise InputError(
            f"{log.label}: the user, {layout.columns['user']}, is the number of the row; number the columns, as in "
            "--set input.user=2 --set input.item=3"
        )
