"""The ingest job: a log's new rows become events or rejects, and new users and items get indices."""

import time
from dataclasses import dataclass, replace
from typing import NotRequired, TypedDict, cast

from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record, Step, ids
from tailwise.jobs.lake.deliveries import EVENTS, IMPRESSIONS, RANDOM, Stream
from tailwise.jobs.preparation.delta_source import changes
from tailwise.jobs.preparation.sources import Source, source_table
from tailwise.jobs.preparation.sources import layout_of as layout_of
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.files import Log, find_log
from tailwise.pipelines.settings import ImpressionInput

_COUNTS = ("rows", "events", "rejects", "duplicates", "forgotten", "removed")
_NOT_READING = ("max_rejected", "damage", "max_line_length", "max_id_length", "removed")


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


@dataclass(frozen=True)
class Delivery:
    """The part of a log that the lake has not read yet."""

    stream: Stream
    source: Source
    key: str
    first_position: int
    step: Step
    """Its step, all but the counts."""
    appended: bool = False
    """The rows are known to be new to their source."""
    supersedes: tuple[str, ...] = ()
    """Earlier deliveries of the same Delta table, whose events go if it no longer has them."""


def ingest(context: Context, path: str, impressions: bool = False, random: bool = False) -> IngestResult:
    """Add what the lake has not read of a log. The counts cover the earlier deliveries of its files too."""
    stream, lake = RANDOM if random else IMPRESSIONS if impressions else EVENTS, context.lake
    log = find_log(path, context.config.input)
    settings, stamps = ids.chosen(context.config, "input"), stamps_of(log)
    earlier = stream.deliveries(lake)
    known = [step for step in earlier.values() if step.settings["files"].items() & stamps.items()]
    if any(_reading(step.settings) != _reading(settings) for step in known):
        raise InputError(f"the lake already holds {path}, read with other input settings; use those, or a new lake")

    read = {file for step in known for file, stamp in step.settings["files"].items() if stamps.get(file) == stamp}
    fresh = {file: stamp for file, stamp in stamps.items() if file not in read}
    delivery = _delivery(context, stream, log, settings | {"files": fresh}, earlier) if fresh else None
    if stream.unrecorded(lake):
        from tailwise.jobs.preparation.daily_counts import keep_counts

        keep_counts(context, stream)
        stream.record(lake)
    if delivery:
        started = time.monotonic()
        known.append(replace(_take(context, delivery), seconds=time.monotonic() - started))
        lake.finish(stream.job, delivery.key, known[-1])

    reasons: dict[str, int] = {}
    for step in known:
        reasons |= {reason: reasons.get(reason, 0) + n for reason, n in step.result["reasons"].items()}
    counts = {name: sum(step.result.get(name, 0) for step in known) for name in _COUNTS}
    if logged := sum(step.result.get("logged", 0) for step in known):
        counts["logged"] = logged
    return cast(IngestResult, counts | {"reasons": reasons, "files": len(stamps), "new_files": len(fresh)})


def _delivery(context: Context, stream: Stream, log: Log, settings: Record, earlier: dict[str, Step]) -> Delivery:
    fresh = replace(log, files=[file for file in log.files if str(file) in settings["files"]])
    reading = context.config.input if stream is EVENTS else ImpressionInput.of(context.config.input)
    source = Source(str(log.root), reading, fresh, layout_of(fresh, reading))
    timed = "time" in source.layout.roles
    if any(step.result["timed"] != timed for step in earlier.values()):
        has, lacks = (fresh.files[0], "the lake") if timed else ("the lake", fresh.files[0])
        raise InputError(f"{has} has times and {lacks} has none, so their events cannot be put in one order")

    # Without times, files that are ingested one by one keep the order in which they came.
    before = {file for step in earlier.values() for file in step.settings["files"]} - settings["files"].keys()
    beside = (
        {file for file in before if file.startswith(f"{log.root}/")} if timed else before & set(map(str, log.files))
    )
    about = {"timed": timed, "backfill": any(file > str(fresh.files[0]) for file in beside)}
    first_position = sum(step.result["rows"] for step in earlier.values())
    delivery = Delivery(stream, source, ids.digest(settings["files"]), first_position, Step(settings, about))
    if stream is not EVENTS:  # one file can be given as both, and they share the table of rejects
        delivery = replace(delivery, key=ids.digest(stream.job, delivery.key))
    return _since_last(delivery, earlier) if log.format == "delta" else delivery


def _since_last(delivery: Delivery, earlier: dict[str, Step]) -> Delivery:
    """Narrow a Delta table's delivery to its appended files, if appends are all that happened."""
    source, root = delivery.source, delivery.source.log.root
    table_id, version = delivery.step.settings["files"][str(root)].split()
    delivery = replace(delivery, source=replace(source, version=int(version)))
    stamps = {key: step.settings["files"].get(str(root), "").split() for key, step in earlier.items()}
    versions = {key: int(stamp[1]) for key, stamp in stamps.items() if stamp[:1] == [table_id]}
    if not versions:
        return delivery
    last = max(versions, key=lambda key: versions[key])
    if _reading(earlier[last].settings) != _reading(delivery.step.settings):
        raise InputError(f"the lake already holds {root}, read with other input settings; use those, or a new lake")
    since = changes(root, versions[last], int(version))
    if since.appended is not None:
        return replace(delivery, source=replace(source, log=Log("parquet", root, since.appended)), appended=True)
    if source.settings.removed == "keep" or (source.settings.removed == "auto" and since.overwritten):
        delivery.step.result["afresh"] = True
        return delivery
    start = max((number for key, number in versions.items() if earlier[key].result.get("afresh")), default=0)
    return replace(delivery, supersedes=tuple(key for key, number in versions.items() if number >= start))


def _take(context: Context, delivery: Delivery) -> Step:
    if not delivery.source.log.files:  # a Delta table that was only compacted
        return Step(delivery.step.settings, delivery.step.result | dict.fromkeys(_COUNTS, 0) | {"reasons": {}})
    context.terminal.say(f"ingest: reading {delivery.source.layout}")
    with context.terminal.bar("ingest"):
        from tailwise.jobs.preparation.ingest_spark import store_delivery

        return store_delivery(context, delivery)


def _reading(settings: Record) -> Record:
    return {key: value for key, value in settings.get("input", {}).items() if key not in _NOT_READING}


def stamps_of(log: Log) -> dict[str, str]:
    """Give for each file, or for the Delta table, what changes when it does."""
    if log.format == "delta":
        table = source_table(log)
        return {str(log.root): f"{table.metadata().id} {table.version()}"}
    return {str(file): f"{stamp.size} {stamp.mark}" for file, stamp in log.stamps.items()}
