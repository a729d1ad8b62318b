"""Text cells to typed values, with a reason for each row that has none.

Spark runs in ANSI mode, where a bad cast fails the job, so every conversion here is a ``try_``.
"""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines.logs import plausibility
from tailwise.pipelines.logs.cells import like_float
from tailwise.pipelines.logs.columns import Roles
from tailwise.pipelines.logs.worded_dates import MONTHS, WORDED_DATE
from tailwise.pipelines.settings import IMPRESSION_ROLES, InputSettings

_PER_MICROSECOND = {"s": "0.000001", "ms": "0.001", "us": "1", "ns": "1000"}
_MAY_BE_MISSING = ("rating", "weight", "basket", "list_id")
_OPTIONAL = (*_MAY_BE_MISSING, "event_type", *IMPRESSION_ROLES)
_DAYS_TO_1970 = 25_569
_YEARS_1_TO_9999 = (-62_135_596_800 * 10**6, 253_402_300_799 * 10**6)


def parse(cells: DataFrame, roles: Roles, settings: InputSettings) -> DataFrame:
    """Replace the cells by the columns of an event and ``reason``, null for a good row. Bad rows keep ``raw``."""
    texts = [role for role in roles if dict(cells.dtypes)[role] == "string"]
    cells = cells.withColumns({role: trimmed(role) for role in texts})
    if "element" not in cells.columns:
        cells = cells.withColumn("element", F.lit(None).cast("int"))
    given = {role: F.when(~F.col(role).isin(list(settings.missing_ids)), F.col(role)) for role in _MAY_BE_MISSING}
    cells = cells.withColumns(given)
    count = F.when((number("label") >= 0) & (number("label") % 1 == 0), number("label") > 0)
    typed = cells.withColumns(
        {
            "event_time": _time(F.col("time"), settings) if "time" in texts else F.col("time").cast("timestamp"),
            "rating_value": number("rating"),
            "weight_value": number("weight"),
            "label_value": F.coalesce(F.col("label").try_cast("boolean"), count),
            "sequence_value": F.col("sequence").try_cast("decimal(38,9)"),
        }
    )
    checks = [(F.col(role).isNull(), f"no {role}") for role in roles if role not in _OPTIONAL]
    checks += id_checks(settings)
    of_impression = []
    if "rank" in roles:  # which an impression can do without
        of_impression.append(F.when(number("rank").between(0, 1e6), number("rank")).cast("int").alias("rank"))
    if "propensity" in roles:
        stated, chance = ~F.col("propensity").isin(list(settings.missing_ids)), number("propensity")
        checks.append(
            (stated & ~F.coalesce((chance > 0) & (chance <= 1), F.lit(False)), "propensity is no probability")
        )
        of_impression.append(chance.alias("propensity"))
    checks += [
        (F.col(role).isNotNull() & F.col(value).isNull(), reason)
        for role, value, reason in (
            ("time", "event_time", "unreadable time"),
            ("rating", "rating_value", "rating is not a number"),
            ("weight", "weight_value", "weight is not a number"),
            ("label", "label_value", "label is not 0 or 1"),
            ("sequence", "sequence_value", "sequence is not a number"),
        )
    ]
    first, last = (int(moment.timestamp()) for moment in plausibility.time_limits(settings))
    checks += [
        (F.unix_seconds("event_time") < first, plausibility.TOO_EARLY),
        (F.unix_seconds("event_time") >= last, plausibility.TOO_LATE),
        (F.abs("rating_value") >= plausibility.MOST_RATING, plausibility.HUGE_RATING),
    ]
    reason = F.coalesce(F.col("fault"), *(F.when(failed, why) for failed, why in checks))
    return typed.select(
        F.col("user").alias("user_id"),
        F.col("item").alias("item_id"),
        "event_time",
        *(F.col(f"{role}_value").alias(role) for role in ("rating", "label", "sequence", "weight")),
        "event_type",
        "basket",
        "list_id",
        *of_impression,
        reason.alias("reason"),
        F.when(reason.isNotNull(), F.col("raw")).alias("raw"),
        F.coalesce(*(F.when(like_float(F.col(role)), F.col(role)) for role in ("user", "item"))).alias("float_id"),
        "element",
        "uri",
        "block",
        "serial",
    )


def id_checks(settings: InputSettings) -> list[tuple[Column, str]]:
    """What would merge different users or items into one, or is past the limit."""
    checks = []
    for role in ("user", "item"):
        text = F.col(role)
        checks += [
            (text.isin(list(settings.missing_ids)), f"placeholder for the {role}"),
            (F.length(text) > settings.max_id_length, "id too long"),
            (text.rlike(plausibility.CONTROL), plausibility.CONTROL_IN_ID),
            (text.contains("E+") & text.rlike(plausibility.SPREADSHEET_ID), "id rounded by a spreadsheet"),
        ]
    return checks


def trimmed(column: str) -> Column:
    """Strip outer spaces, tabs and no-break spaces. Null if nothing else is there."""
    return F.nullif(F.btrim(column, F.lit(" \t\xa0")), F.lit(""))


def number(column: str) -> Column:
    """Read a number, which is null unless it is finite."""
    value = _pointed(F.col(column)).try_cast("double")
    return F.when(F.abs(value) < float("inf"), value)


def _pointed(text: Column) -> Column:
    """A comma is a decimal comma."""
    return F.replace(text, F.lit(","), F.lit("."))


def _time(text: Column, settings: InputSettings) -> Column:
    if pattern := settings.time_format:
        if weekday := re.match(r"E+,? ", pattern):  # which Spark writes, but does not read
            text, pattern = F.regexp_replace(text, r"^\p{L}+\.?,? ", ""), pattern[weekday.end() :]
        return F.try_to_timestamp(text, F.lit(pattern))
    if settings.time_unit == "spreadsheet":  # whose days have too few digits for parts of a second
        days = _pointed(text).try_cast("double")
        return F.timestamp_seconds(F.when(days.between(0, 1e6), F.round((days - _DAYS_TO_1970) * 86_400)))
    count = _pointed(text).try_cast("decimal(28,6)")  # exact, where a double would lose the microseconds
    units = {unit: F.lit(size).cast("decimal(10,6)") for unit, size in _PER_MICROSECOND.items()}
    # 1e11 is the year 5138 in seconds and 1973 in milliseconds.
    size = F.abs(count)
    by_size = F.when(size < 10**11, units["s"]).when(size < 10**14, units["ms"]).when(size < 10**17, units["us"])
    micros = F.try_divide(count, units.get(settings.time_unit, by_size.otherwise(units["ns"]))).try_cast("long")
    from_number = F.timestamp_micros(F.when(micros.between(*_YEARS_1_TO_9999), micros))
    # Spark would take a bare clock time for today's.
    from_text = F.when(text.rlike(r"^\d{4}-\d\d?-\d\d?"), text.try_cast("timestamp")).when(
        text.rlike(r"^\d{4}/"), F.regexp_replace(text, r"^(\d+)/(\d+)/", "$1-$2-").try_cast("timestamp")
    )
    from_text = from_text.when(text.rlike(WORDED_DATE), _of_worded_date(text))
    time = F.when(count.isNotNull(), from_number).otherwise(from_text)
    if settings.time_unit != "auto":
        return time
    # Whole seconds and milliseconds of our age are most logs' times, and need no decimal arithmetic.
    usual = F.length(text).isin(10, 13) & (F.translate(text, "0123456789", "") == "") & ~text.startswith("0")
    return F.when(usual, F.timestamp_millis(F.rpad(text, 13, "0").try_cast("long"))).otherwise(time)


def _of_worded_date(text: Column) -> Column:
    year, month, rest = (F.regexp_replace(text, WORDED_DATE, groups) for groups in ("$5", "$2$3", "$1$4$6"))
    return F.concat_ws("-", year, F.find_in_set(F.lower(month), F.lit(",".join(MONTHS))), rest).try_cast("timestamp")
