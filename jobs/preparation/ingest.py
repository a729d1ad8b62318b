"""The ingest job: a log's new rows become events or rejects, and new users and items get indices."""

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from tailwise.jobs.config.trees import Tree
from tailwise.jobs.context import Context
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.deliveries import EVENTS, IMPRESSIONS, RANDOM, Delivery, Stream
from tailwise.jobs.preparation.delta_source import changes, commit_mark
from tailwise.jobs.preparation.joining import logged_ids
from tailwise.jobs.preparation.sources import Incoming, LogSource, layout_of, source_table
from tailwise.pipelines.errors import EmptyLogError, InputError
from tailwise.pipelines.logs.columns import EARLIER_TIMES, plain_name
from tailwise.pipelines.logs.files import Log, find_log
from tailwise.pipelines.logs.notes import check_time, on_charges, on_columns
from tailwise.pipelines.settings import ImpressionInput

_COUNTS = ("rows", "events", "rejects", "duplicates", "forgotten", "removed")
_NOT_READING = (
    *("max_rejected", "damage", "max_line_length", "max_id_length", "removed", "earliest", "latest"),
    *("format", "encoding", "multiline", "whole_ids"),
)
"""The input settings that may differ among the files of one log."""
_IDENTITY = ("user", "item", "time", "time_unit", "time_format", "clock", "sequence", "rating", "label")
"""Those under which a row that comes again would be no duplicate of itself."""


class IngestResult(TypedDict):
    """What became of a log's rows: each is an event, a reject, a duplicate or a forgotten user's."""

    rows: int
    events: int
    rejects: int
    duplicates: int
    forgotten: int
    removed: int
    """Earlier events that their source has lost."""
    reasons: dict[str, int]
    """The rejects, by cause."""
    files: int
    new_files: int
    logged: NotRequired[int]
    """Of impressions, how many were shown with a known probability."""
    notes: NotRequired[list[str]]
    """What may be wrong with the way in which the latest delivery was read."""


def ingest(
    context: Context, path: str, impressions: bool = False, random: bool = False, posted: dict[str, int] | None = None
) -> IngestResult:
    """Add what the lake has not read of a log. The counts cover the earlier deliveries of its files too.

    A log of events that were ``posted`` comes with its journal's id and the number of its last event.
    """
    stream, lake = RANDOM if random else IMPRESSIONS if impressions else EVENTS, context.lake
    log = find_log(path, context.config.input)
    settings, stamps = ids.chosen(context.config, "input").get("input", {}), stamps_of(log)
    earlier = stream.standing(lake)
    known = _known(log, stamps, earlier)
    read = {file for each in known for file, stamp in each.files.items() if stamps.get(file) == stamp}
    fresh = {file: stamp for file, stamp in stamps.items() if file not in read}
    _check_reading(path, settings, known, fresh, earlier)
    if stream.unrecorded(lake):
        from tailwise.jobs.preparation.daily_counts import keep_counts

        keep_counts(context, stream)
        stream.record(lake)
    notes: list[str] = []
    try:
        if fresh:
            incoming, started = _incoming(context, stream, log, fresh, settings, earlier), time.monotonic()
            if posted:
                incoming = replace(incoming, appended=True, delivery=replace(incoming.delivery, posted=posted))
            known.append(replace(_take(context, incoming), seconds=time.monotonic() - started))
            lake.finish(stream.job, incoming.key, known[-1].step)
    except EmptyLogError as error:
        if not earlier:
            raise
        notes.append(f"{error}, so there is nothing to add")

    reasons = dict(sum((Counter(each.reasons) for each in known), Counter[str]()))
    counts = {name: sum(getattr(each, name) for each in known) for name in _COUNTS}
    result = cast(IngestResult, counts | {"reasons": reasons, "files": len(stamps), "new_files": len(fresh)})
    if logged := sum(each.logged for each in known):
        result["logged"] = logged
    notes = notes or (known[-1].notes if known else [])
    if notes := notes + (list(on_charges(logged_ids(lake, "item"))) if stream is EVENTS and not earlier else []):
        result["notes"] = notes
    return result


def _known(log: Log, stamps: dict[str, str], earlier: dict[str, Delivery]) -> list[Delivery]:
    """Find the deliveries that read some of the log's files as they are now."""
    found = list(earlier.values())
    if log.format == "delta":  # which is as it was last read, or is not known
        last = list(_of_table(log.root, stamps, earlier).values())[-1:]
        found = [each for each in last if each.mark in (None, commit_mark(log.root, _version(stamps)))]
    return [each for each in found if not each.again and each.files.items() & stamps.items()]


def _check_reading(
    path: str, settings: Tree, known: list[Delivery], fresh: dict[str, str], earlier: dict[str, Delivery]
) -> None:
    """Refuse settings under which files that the lake holds would give other events."""
    unlike = known and all(_reading(each.input) != _reading(settings) for each in known)
    changed = [each for each in earlier.values() if each.files.keys() & fresh.keys()]
    if unlike or (changed and all(_identity(each.input) != _identity(settings) for each in changed)):
        raise InputError(
            f"the lake already holds {path}, read with other input settings; use those, "
            "take it back with `tailwise withdraw`, or ingest a file of a new name by itself"
        )


def _incoming(
    context: Context, stream: Stream, log: Log, files: dict[str, str], settings: Tree, earlier: dict[str, Delivery]
) -> Incoming:
    """Plan the delivery of some of a log's files, given with their stamps."""
    fresh = replace(log, files=[file for file in log.files if str(file) in files])
    reading = context.config.input if stream is EVENTS else ImpressionInput.of(context.config.input)
    source, notes = _as_before(LogSource(str(log.root), reading, fresh, layout_of(fresh, reading)), earlier)
    timed = "time" in source.layout.roles
    if stream is EVENTS and not earlier:
        check_time(source.layout)
    if any(each.timed != timed for each in earlier.values()):
        has, lacks = (fresh.files[0], "the lake") if timed else ("the lake", fresh.files[0])
        advice = "--set input.time=false reads none" if timed else "input.time names their column"
        raise InputError(f"{has} has times and {lacks} has none, so their events cannot be put in one order; {advice}")

    # Without times, files that are ingested one by one keep the order in which they came.
    before = {file for each in earlier.values() for file in each.files} - files.keys()
    beside = (
        {file for file in before if file.startswith(f"{log.root}/")} if timed else before & set(map(str, log.files))
    )
    every = stream.deliveries(context.lake)  # no position or key is used again, even after a withdrawal
    delivery = Delivery(
        files,
        settings,
        timed,
        turn=len(every),
        backfill=any(file > str(fresh.files[0]) for file in beside),
        as_before=bool(notes),
        roles=sorted(source.layout.roles),
        notes=notes + (list(on_columns(source.layout, source.settings)) if stream is EVENTS else []),
    )
    key = ids.digest(files)
    if stream is not EVENTS:  # one file can be given as both, and they share the table of rejects
        key = ids.digest(stream.job, key)
    key = ids.digest(key, len(every)) if key in every else key
    incoming = Incoming(stream, source, key, sum(each.rows for each in every.values()), delivery)
    return _since_last(incoming, earlier) if log.format == "delta" else incoming


def _as_before(source: LogSource, earlier: dict[str, Delivery]) -> tuple[LogSource, list[str]]:
    """Keep to the time that an earlier release guessed, where the lake has none, or holds these very files."""
    layout, files = source.layout, set(map(str, source.log.files))
    old = [each for each in earlier.values() if each.as_before or layout.dated]
    if source.settings.time is not None or "time" not in layout.roles:
        return source, []
    names = layout.names[: layout.width] if source.log.format in ("text", "json") else layout.names
    then = next((name for name in names if plain_name(name) in " ".join(EARLIER_TIMES).split()), False)
    untimed = any(not each.timed for each in old) and not then and not (layout.placed and "time" in layout.own)
    again = then and then != layout.columns["time"] and any(files & each.files.keys() for each in old)
    if not untimed and not again:
        return source, []
    settings = source.settings.model_copy(update={"time": then})
    note = f"{layout.columns['time']} is not read as the time, as the lake's earlier events lack it; a new lake would"
    return replace(source, settings=settings, layout=layout_of(source.log, settings)), [note]


def _version(stamps: dict[str, str]) -> int:
    return int(next(iter(stamps.values())).split()[1])


def _of_table(root: Path, stamps: dict[str, str], earlier: dict[str, Delivery]) -> dict[str, Delivery]:
    """Find the deliveries of a Delta table, oldest first. Its stamp starts with its id."""
    table_id = stamps[str(root)].split()[0]
    own = [(key, each) for key, each in earlier.items() if each.files.get(str(root), "").split()[:1] == [table_id]]
    return dict(sorted(own, key=lambda pair: (pair[1].turn, _version(pair[1].files))))


def _since_last(incoming: Incoming, earlier: dict[str, Delivery]) -> Incoming:
    """Narrow a Delta table's delivery to its appended files, if appends are all that happened."""
    source, root, delivery = incoming.source, incoming.source.log.root, incoming.delivery
    version, own = _version(delivery.files), _of_table(root, delivery.files, earlier)
    delivery = replace(delivery, mark=commit_mark(root, version))
    incoming = replace(incoming, source=replace(source, version=version), delivery=delivery)
    if not own:
        return incoming
    last, removed = list(own.values())[-1], source.settings.removed
    if _reading(last.input) != _reading(delivery.input):
        raise InputError(f"the lake already holds {root}, read with other input settings; use those, or a new lake")
    since = changes(root, _version(last.files), version, last.mark)
    if since.appended is not None and not last.again:
        return replace(incoming, source=replace(source, log=Log("parquet", root, since.appended)), appended=True)
    if removed == "keep" or (removed == "auto" and since.overwritten and not since.doubt):
        return replace(incoming, delivery=replace(delivery, afresh=True))
    # A batch that repeated earlier rows does not own them, so the deliveries before it are compared too.
    batches = [(index, each) for index, each in enumerate(own.values()) if each.afresh]
    start = max((index for index, each in batches if not each.duplicates), default=0)
    overlap = "it was overwritten by rows that the lake had in part" if batches and batches[-1][0] > start else None
    doubt = (since.doubt or overlap) if removed == "auto" else None
    return replace(incoming, supersedes=tuple(own)[start:], doubt=doubt)


def _take(context: Context, incoming: Incoming) -> Delivery:
    if not incoming.source.log.files:  # a Delta table that was only compacted
        return incoming.delivery
    context.terminal.say(f"ingest: reading {incoming.source.layout}")
    with context.terminal.bar("ingest"):
        from tailwise.jobs.preparation.ingest_spark import store_delivery

        return store_delivery(context, incoming)


def _reading(settings: Tree) -> Tree:
    return {key: value for key, value in settings.items() if key not in _NOT_READING}


def _identity(settings: Tree) -> Tree:
    return {key: value for key, value in settings.items() if key in _IDENTITY}


def stamps_of(log: Log) -> dict[str, str]:
    """Give for each file, or for the Delta table, what changes when it does."""
    if log.format == "delta":
        table = source_table(log)
        return {str(log.root): f"{table.metadata().id} {table.version()}"}
    return {str(file): f"{stamp.size} {stamp.mark}" for file, stamp in log.stamps.items()}
