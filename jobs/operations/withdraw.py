"""The withdraw job: a mistaken delivery's rows leave the lake, and its files count as unread."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.deliveries import STREAMS, Delivery, Stream
from tailwise.jobs.lake.runs import run_rows
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import path_of, resolved


class ListedDelivery(TypedDict):
    """A delivery as `withdraw` lists it."""

    id: str
    table: str
    files: list[str]
    events: int
    """How many rows it added."""
    at: str
    delta: bool
    """Whether it came from a Delta table."""


class WithdrawResult(TypedDict):
    """What was taken back, and what stands."""

    withdrawn: list[ListedDelivery]
    deliveries: list[ListedDelivery]
    """Oldest first."""
    again: list[str]
    """Later files whose rows were duplicates, perhaps of withdrawn ones. The next ingest of each reads it again."""
    runs: list[str]
    """The runs that may have learned from the withdrawn rows."""


def withdraw(context: Context, named: Sequence[str] = ()) -> WithdrawResult:
    """Take back the deliveries with these ids, or all those of these files or folders. With none, only list them.

    The records change last, so the same command finishes what a crash left undone.
    """
    lake = context.lake
    lake.check_exists()
    for stream in STREAMS if named else ():
        stream.record(lake)
    listed = _listed(lake)
    chosen = [row for row in listed if any(_matches(row, name) for name in named)]
    for name in named:
        if not any(_matches(row, name) for row in chosen):
            raise InputError(f"no delivery has the id or the files {name}; `tailwise withdraw` alone lists them")
    # A Delta table's later deliveries hold only what changed, so they cannot stand without the earlier ones.
    tables = {(row["table"], *row["files"]) for row in chosen if row["delta"]}
    chosen += [row for row in listed if row not in chosen and (row["table"], *row["files"]) in tables]
    since = min((row["at"] for row in chosen), default=None)
    runs = sorted(row["run_id"] for row in run_rows(lake) if since and row["updated_at"].isoformat() > since)
    again: list[str] = []
    for stream in STREAMS:
        if keys := [row["id"] for row in chosen if row["table"] == stream.table]:
            again += _take_back(context, stream, keys, runs)
    return {"withdrawn": chosen, "deliveries": _listed(lake), "again": sorted(set(again)), "runs": runs}


def _listed(lake: LakeStore) -> list[ListedDelivery]:
    finished = {(row["job"], row["key"]): row["finished_at"].isoformat() for row in lake.step_rows()}
    rows = [
        ListedDelivery(
            id=key,
            table=stream.table,
            files=list(each.files),
            events=each.events,
            at=each.at or finished[stream.job, key],
            delta=_of_delta(each),
        )
        for stream in STREAMS
        for key, each in stream.standing(lake).items()
        if (stream.job, key) in finished
    ]
    return sorted(rows, key=lambda row: row["at"])


def _of_delta(delivery: Delivery) -> bool:
    """A table's stamp starts with its id, and a file's with its size."""
    return not all(stamp.split()[0].isdigit() for stamp in delivery.files.values())


def _matches(delivery: ListedDelivery, name: str) -> bool:
    path = str(resolved(path_of(name)))
    return name == delivery["id"] or any(f"{file}/".startswith(f"{path}/") for file in delivery["files"])


def _take_back(context: Context, stream: Stream, keys: list[str], runs: list[str]) -> list[str]:
    from tailwise.jobs.preparation.daily_counts import keep_counts
    from tailwise.pipelines.events import delivered_by

    lake, standing = context.lake, stream.standing(context.lake)
    times = {row["id"]: row["at"] for row in _listed(lake)}
    first = min(times[key] for key in keys)
    later = [key for key, each in standing.items() if key not in keys and times[key] > first and each.duplicates]
    for key in [*later, *keys]:  # from here on, an ingest passes over none of their files
        standing[key] = replace(standing[key], again=True, at=times[key])
        lake.finish(stream.job, key, standing[key].step)
    with context.terminal.bar("withdraw"):
        tables = context.tables()
        for table in (stream.table, "rejects"):
            if lake.version(table) is not None:
                tables.delete_where(table, delivered_by(*keys))
        keep_counts(context, stream)
    for key in keys:
        lake.finish(stream.job, key, replace(standing[key], withdrawn=True, runs=runs).step)
    return [file for key in later for file in standing[key].files]
