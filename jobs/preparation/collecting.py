"""Taking a journal into the lake: its events as a delivery, and its lists as rows of ``served``.

The commit that adds entries also says how far the lake has come, and only then do they leave the journal. So each
comes exactly once, wherever a command dies.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import chain, takewhile
from typing import NotRequired, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.jobs.context import Context, Results
from tailwise.jobs.journal.entries import Book, JournalError, PostedEvent, ServedList
from tailwise.jobs.journal.opening import journal_of
from tailwise.jobs.lake import LakeStore, Step, ids
from tailwise.jobs.lake.catalogue import SCHEMAS
from tailwise.jobs.lake.deliveries import EVENTS
from tailwise.jobs.lake.forgotten import forgotten_lately
from tailwise.jobs.lake.journaled import ServedSoFar, last_posted, served_so_far
from tailwise.jobs.lake.releases import all_live
from tailwise.jobs.preparation.ingest import ingest
from tailwise.pipelines.settings import POSTED_INPUT
from tailwise.pipelines.storage import remove_folder, write_whole

_TEXT = pa.string()
_COLUMNS = pa.schema(
    {"user_id": _TEXT, "item_id": _TEXT, "time": pa.timestamp("us", "UTC"), "list_id": _TEXT}
    | {"event_type": _TEXT, "rating": pa.float64(), "weight": pa.float64(), "basket": _TEXT}
)
_OPTIONAL = _COLUMNS.names[4:]
_NIGHT = timedelta(hours=18)
_KEPT_SECONDS = 14 * 86_400
"""An event that the lake has stays in the journal until the live releases have learned it, but at most so long."""


class JournalResult(TypedDict):
    """What came from the journal."""

    events: int
    duplicates: int
    """Events that the lake had already, from a log or from a request that was sent twice."""
    lists: int
    problem: NotRequired[str]
    """Why the rest has to wait for the next night."""


def collect(context: Context) -> Results:
    """Take what is new in the journal, and give the result if there was anything or it could not be read."""
    lake, found = context.lake, JournalResult(events=0, duplicates=0, lists=0)
    if lake.version("steps") is None or (journal := journal_of(lake, context.config.serve)) is None:
        return
    try:
        journal.forget(forgotten_lately(lake))
        found["events"], found["duplicates"] = _take_events(context, journal.events)
        found["lists"] = _take_lists(lake, journal.lists)
        _trim_events(lake, journal.events)
    except JournalError as error:
        found["problem"] = str(error)
    if any(found.values()):
        yield "journal", found


def collect_unless_begun(context: Context) -> Results:
    """Do the same, unless the night has begun: after `prepare`, or a run that died, new events would undo its work."""
    steps = context.lake.step_rows()
    if any(row["job"] == "popularity" for row in steps):
        dataset_id, ended = context.dataset_id(), (row["finished_at"] for row in steps if row["job"] == "evaluate")
        since = max([datetime.now(UTC) - _NIGHT, *ended])
        if any((row["job"], row["key"]) == ("popularity", dataset_id) and row["finished_at"] > since for row in steps):
            return
    yield from collect(context)


def _take_events(context: Context, book: Book[PostedEvent]) -> tuple[int, int]:
    """Give the number of events that were added, and of those that were duplicates."""
    lake, last = context.lake, last_posted(context.lake).get(book.id, 0)
    folder, given = lake.scratch / "posted", set[str]()
    remove_folder(folder)
    for page in book.pages(last):
        rows, last = pa.Table.from_pylist([entry for _, entry in page], _COLUMNS), page[-1].number
        given.update(name for name in _OPTIONAL if rows[name].null_count < len(rows))
        pq.write_table(rows, sink := pa.BufferOutputStream())
        write_whole(folder / f"{last}-{book.id}.parquet", sink.getvalue().to_pybytes())
    if not folder.exists():
        return 0, 0
    columns = {name: name if name in given else False for name in _OPTIONAL} | {"time": EVENTS.timed(lake) and "time"}
    config = context.config.with_sections({"input": POSTED_INPUT.model_dump(mode="json") | columns})
    taken = ingest(replace(context, config=config), str(folder), posted={book.id: last})
    remove_folder(folder)
    return taken["events"], taken["duplicates"]


def _take_lists(lake: LakeStore, book: Book[ServedList]) -> int:
    so_far, count = served_so_far(lake).get(book.id, ServedSoFar(last=0, explored=0)), 0
    batch, pages = ids.digest(book.id, so_far["last"]), book.pages(so_far["last"])

    def pieces() -> Iterator[pa.Table]:
        nonlocal count
        for page in chain([first], pages):
            lists = [entry for _, entry in page]
            so_far["explored"] += sum(each is not None for own in lists for each in own["propensities"] or ())
            so_far["last"], count = page[-1].number, count + len(page)
            yield pa.Table.from_pylist(lists, SCHEMAS["served"].remove(0))

    if first := next(pages, []):
        lake.replace("served", pieces(), batch=batch)
        lake.finish("served", book.id, Step({}, dict(so_far)))
    for page in takewhile(lambda page: page[0].number <= so_far["last"], book.pages(0)):
        book.remove(each for each in page if each.number <= so_far["last"])
    return count


def _trim_events(lake: LakeStore, book: Book[PostedEvent]) -> None:
    taken, old = last_posted(lake).get(book.id, 0), (time.time() - _KEPT_SECONDS) * 10**6
    learned = min((last_posted(lake, live.users).get(book.id, 0) for live in all_live(lake)), default=0)
    for page in book.pages(0):
        done = [each for each in page if each.number <= (taken if each.entry["received"] < old else learned)]
        book.remove(done)
        if len(done) < len(page):
            return
