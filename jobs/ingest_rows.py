"""The Spark half of the ingest job."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.pipelines import schemas
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.events import drop_duplicates, new_indices
from tailwise.pipelines.holding import held
from tailwise.pipelines.logs.files import Log
from tailwise.pipelines.logs.layout import Layout
from tailwise.pipelines.logs.parse import parse
from tailwise.pipelines.logs.read import number_rows, read_cells, readable
from tailwise.pipelines.settings import InputSettings

_HINTS = {
    "unreadable time": "give input.time_format, such as dd/MM/yyyy, or name another column with input.time",
    "placeholder for the user": "name another column with {user}, or change input.missing_ids",
    "not UTF-8": "save the log as UTF-8",
}


def ingest_rows(
    context: Context, log: Log, layout: Layout, version: int | None, key: str, first_position: int
) -> Record:
    """Nothing is written until the whole log has been read. Each write can be repeated after a crash."""
    settings = context.config.input
    tables = context.tables(log.files)
    with readable():
        rows = held(parse(read_cells(tables.spark, log, layout, version), layout.roles, settings))
    good, reasons = counted(rows, log, settings)
    rejected = sum(reasons.values())

    rows = number_rows(rows, log.root).withColumn("position", F.col("position") + first_position)
    events = schemas.conform(rows.where(F.col("reason").isNull()).withColumn("ingest_id", F.lit(key)), schemas.EVENTS)
    ordered = bool({"time", "sequence"} & layout.roles.keys())
    events = drop_duplicates(events, tables.read_if_any("events"), ordered)
    added = events.count()

    context.lake.create()
    tables.replace(
        "rejects", schemas.conform(rows.where(F.col("reason").isNotNull()), schemas.REJECTS), "ingest_id", key
    )
    if added:
        for kind in ("user", "item"):
            tables.append(f"{kind}s", new_indices(events, tables.read_if_any(f"{kind}s"), kind))
        tables.append("events", schemas.conform(events, schemas.EVENTS))
    return {
        "rows": good + rejected,
        "events": added,
        "rejects": rejected,
        "duplicates": good - added,
        "reasons": reasons,
    }


def counted(rows: DataFrame, log: Log, settings: InputSettings) -> tuple[int, dict[str, int]]:
    """How many rows are good, and how many are bad for each reason. Too many bad ones are refused."""
    reasons = {row["reason"]: row["count"] for row in rows.groupBy("reason").count().collect()}
    good = reasons.pop(None, 0)
    if not good or sum(reasons.values()) > settings.max_rejected * (good + sum(reasons.values())):
        raise InputError(_refusal(rows, reasons, good, log, settings))
    return good, reasons


def _refusal(rows: DataFrame, reasons: dict[str, int], good: int, log: Log, settings: InputSettings) -> str:
    if not reasons:
        return f"{log.files[0]} has no rows"
    reason = max(reasons, key=lambda reason: reasons[reason])
    example = rows.where(F.col("reason") == reason).select(F.substring("raw", 1, 200)).take(1)[0][0]
    hint = _HINTS.get(reason, "check which columns are read").format(user=settings.key("user"))
    rejected = sum(reasons.values())
    return (
        f"{log.files[0] if len(log.files) == 1 else log.root}: {rejected:,} of {good + rejected:,} rows are bad, "
        f"{reasons[reason]:,} of them for this reason: {reason}, "
        f"as in {example!r}; {hint}" + (", or raise input.max_rejected" if good else "")
    )
