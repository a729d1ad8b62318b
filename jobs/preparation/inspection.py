"""The inspect command: how a log would be read, and what it holds. Nothing is written."""

from typing import TypedDict, cast

import numpy as np

from tailwise.jobs.context import Context, Results
from tailwise.jobs.preparation.attributes import describe
from tailwise.jobs.preparation.scores import scores_source
from tailwise.jobs.preparation.sources import LogSource
from tailwise.pipelines.logs.notes import check_time, on_columns
from tailwise.pipelines.storage import listing
from tailwise.recmodels.data.groups import gini
from tailwise.recmodels.data.ragged import Ints, offsets_of

_SAMPLE = 5
_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.0)


class LayoutResult(TypedDict):
    """How a log's files and columns are read."""

    format: str
    files: int
    separator: str | None
    titles: int
    """How many lines above the header are skipped."""
    columns: dict[str, str]
    """The column of each role."""
    unused: list[str]
    notes: list[str]
    """That the log has no times, or that an unused column looks needed."""


class Rejected(TypedDict):
    """How many rows are rejected for one reason, and one of them."""

    rows: int
    example: str


class CurvePoint(TypedDict):
    """The ``share`` of the events that so many of the most popular ``items`` hold."""

    items: int
    share: float


class InspectResult(TypedDict, total=False):
    """What a log holds. One with no good row has only ``rejects`` and ``events``."""

    rejects: dict[str, Rejected]
    events: int
    users: int
    items: int
    most_events_of_a_user: int
    first_time: str | None
    last_time: str | None
    event_types: dict[str, int]
    gini: float
    curve: list[CurvePoint]
    sample: list[dict[str, str | None]]
    notes: list[str]


def inspect(context: Context, path: str) -> Results:
    """Describe a log. One that `ingest` would refuse is shown as far as it can be, and then refused likewise."""
    source = LogSource.at(path, context.config.input)
    log, layout = source.log, source.layout
    unused = [name for name in layout.names if name not in layout.columns.values()]
    yield (
        "layout",
        LayoutResult(
            format=log.format,
            files=len(log.files),
            separator=layout.separator,
            titles=layout.titles,
            columns=layout.columns,
            unused=unused,
            notes=list(on_columns(layout, source.settings)),
        ),
    )

    from tailwise.jobs.preparation.reading import check, read_unchecked
    from tailwise.pipelines import statistics

    with context.terminal.bar("inspect"):
        size = sum(stamp.size for stamp in (log.stamps or listing(log.root)).values())
        spark = context.engines.spark_for(size, log.root)
        read = read_unchecked(spark, context.engines.scratch, source)
        events = read.rows.where("reason IS NULL")
        found = {
            "rejects": statistics.rejects_by_reason(read.rows),
            "notes": read.notes,
            **statistics.of_log(events, [role for role in layout.roles if role != "clock"], _SAMPLE),
        }
        if found["events"]:
            values, items = statistics.histogram(events.groupBy("item_id").count())
            found |= {"items": int(items.sum()), "gini": gini(values, items), "curve": long_tail(values, items)}
    yield "inspect", cast(InspectResult, found)
    check_time(layout)
    check(read, source, first=True)


def inspect_table(context: Context, path: str, kind: str) -> Results:
    """Tell how a table of ``items``, ``users`` or ``scores`` would be read, and joined to any log in the lake."""
    if kind == "scores":
        from tailwise.jobs.preparation.scores_spark import read_scores

        source = scores_source(context, path)
        with context.terminal.bar("inspect"):
            found = read_scores(context, source, "inspected")[1]
        yield "given", found
    else:
        yield kind, describe(context, path, "item" if kind == "items" else "user", stores=False)


def long_tail(values: Ints, items: Ints) -> list[CurvePoint]:
    """Give the share of the events that the most popular items hold, where ``items[i]`` have ``values[i]``, rising."""
    ranks, events = offsets_of(items[::-1]), offsets_of((values * items)[::-1])
    tops = sorted({max(1, round(share * int(items.sum()))) for share in _SHARES})
    return [{"items": top, "share": float(np.interp(top, ranks, events) / events[-1])} for top in tops]
