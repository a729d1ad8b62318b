"""Counting a log's good and bad rows, and refusing one with too many bad ones."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.files import Log
from tailwise.pipelines.logs.text import LONG_LINE, WRONG_BYTES
from tailwise.pipelines.settings import InputSettings

_DAMAGE = {
    "not UTF-8": WRONG_BYTES,
    "line too long": LONG_LINE,
    "id too long": "check which columns are read, or raise input.max_id_length",
    "id rounded by a spreadsheet": "export the log again with its ids as text",
}
"""One such row says that more is wrong than that row."""
_HINTS = _DAMAGE | {
    "unreadable time": "give input.time_format, such as dd/MM/yyyy, or name another column with input.time",
    "placeholder for the user": "name another column with {user}, or change input.missing_ids",
    "placeholder for the item": "name another column with {item}, or change input.missing_ids",
}


def counted(rows: DataFrame, log: Log, settings: InputSettings) -> tuple[int, dict[str, int]]:
    """Count the good rows, and the bad ones by their reason. Too many bad ones are refused."""
    reasons = {row["reason"]: row["count"] for row in rows.groupBy("reason").count().collect()}
    good, where = reasons.pop(None, 0), log.files[0] if len(log.files) == 1 else log.root
    bad = sum(reasons.values())
    if not good + bad:
        raise InputError(f"{where} has no rows")
    damage = [reason for reason in reasons if reason in _DAMAGE and settings.damage == "refuse"]
    if damage or not good or bad > settings.max_rejected * (good + bad):
        reason = max(damage or reasons, key=lambda reason: reasons[reason])
        example = rows.where(F.col("reason") == reason).select(F.substring("raw", 1, 200)).take(1)[0][0]
        hint = _HINTS.get(reason, "check the separator and the columns with `tailwise inspect`")
        hint = hint.format(user=settings.key("user"), item=settings.key("item"))
        if reason.endswith(" fields") and example.count('"') % 2:
            hint = "if quoted cells hold line breaks, set input.multiline=true"
        escape = ", or set input.damage=reject" if damage else ", or raise input.max_rejected"
        raise InputError(
            f"{where}: {bad:,} of {good + bad:,} rows are bad, {reasons[reason]:,} of them for this reason: {reason}, "
            f"as in {example!r}; {hint}{escape * bool(good)}"
        )
    return good, reasons
