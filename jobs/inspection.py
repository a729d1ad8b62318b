"""The inspect command: how a log would be read, and what it holds. Nothing is written."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.jobs.sources import Source
from tailwise.pipelines.places import in_s3, listing
from tailwise.recmodels.data.ragged import Ints, offsets_of
from tailwise.recmodels.evaluation.bias import gini

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_SAMPLE = 5
_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.0)
_VALUES = {"user": "user_id", "item": "item_id", "time": "event_time"}


def inspect(context: Context, path: str) -> Iterator[tuple[str, Record]]:
    """A log that `ingest` would refuse is shown as far as it can be, and then refused in the same words."""
    source = Source.at(path, context.config.input)
    log, layout = source.log, source.layout
    about = {"format": log.format, "files": len(log.files), "separator": layout.separator, "titles": layout.titles}
    unused = [name for name in layout.names if name not in layout.columns.values()]
    yield "layout", about | {"columns": layout.columns, "unused": unused}

    from tailwise.jobs.source_rows import counted, parsed_rows

    with context.terminal.bar("inspect"):
        size = sum(stamp.size for stamp in (log.stamps or listing(log.root)).values())
        spark = context.engines.spark(size, in_s3(log.root))
        rows, _ = parsed_rows(spark, context.engines.scratch, source)
        found = _rejects(rows) | _events(rows.where("reason IS NULL"), list(layout.roles))
    yield "inspect", found
    counted(rows, log, source.settings)


def _rejects(rows: "DataFrame") -> Record:
    from pyspark.sql import functions as F

    bad = rows.where("reason IS NOT NULL").groupBy("reason").agg(F.count("*"), F.min(F.substring("raw", 1, 100)))
    return {"rejects": {reason: {"rows": count, "example": raw} for reason, count, raw in sorted(bad.collect())}}


def _events(events: "DataFrame", roles: list[str]) -> Record:
    from pyspark.sql import functions as F

    times = (edge("event_time").cast("string") for edge in (F.min, F.max))
    count, first, last = events.agg(F.count("*"), *times).collect()[0]
    if not count:
        return {"events": 0}
    cells = (F.col(_VALUES.get(role, role)).cast("string").alias(role) for role in roles)
    sample = events.orderBy("uri", "block", "serial").limit(_SAMPLE).select(*cells).collect()
    users, busiest = events.groupBy("user_id").count().agg(F.count("*"), F.max("count")).collect()[0]
    types = events.dropna(subset="event_type").groupBy("event_type").count().orderBy(F.desc("count"), "event_type")
    per_item = events.groupBy("item_id").agg(F.count("*").alias("events"))
    values, items = np.array(sorted(per_item.groupBy("events").count().collect())).T
    return {
        "events": count,
        "users": users,
        "items": int(items.sum()),
        "most_events_of_a_user": busiest,
        "first_time": first,
        "last_time": last,
        "event_types": dict(map(tuple, types.take(20))),
        "gini": gini(values, items),
        "curve": long_tail(values, items),
        "sample": [row.asDict() for row in sample],
    }


def long_tail(values: Ints, items: Ints) -> list[Record]:
    """The share of the events that the most popular items hold, where ``items[i]`` have ``values[i]``, rising."""
    ranks, events = offsets_of(items[::-1]), offsets_of((values * items)[::-1])
    tops = sorted({max(1, round(share * int(items.sum()))) for share in _SHARES})
    return [{"items": top, "share": float(np.interp(top, ranks, events) / events[-1])} for top in tops]
