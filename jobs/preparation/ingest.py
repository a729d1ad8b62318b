"""The ingest job: a log's new rows become events or rejects, and new users and items get indices."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record, Step, ids
from tailwise.jobs.lake.deliveries import EVENTS, IMPRESSIONS, RANDOM, Stream
from tailwise.jobs.preparation.delta_source import changes, commit_mark
from tailwise.jobs.preparation.sources import LogSource, layout_of, source_table
from tailwise.pipelines.errors import EmptyLogError, InputError
from tailwise.pipelines.logs.columns import EARLIER_TIMES, plain_name
from tailwise.pipelines.logs.files import Log, find_log
from tailwise.pipelines.logs.notes import on_columns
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


@dataclass(frozen=True)
class Delivery:
    """The part of a log that the lake has not read yet."""

    stream: Stream
    source: LogSource
    key: str
    first_position: int
    step: Step
    """Its step, all but the counts."""
    appended: bool = False
    """The rows are known to be new to their source."""
    supersedes: tuple[str, ...] = ()
    """Earlier deliveries of the same Delta table, whose events go if it no longer has them."""
    doubt: str | None = None
    """Why the delivery is refused if any would."""


def ingest(context: Context, path: str, impressions: bool = False, random: bool = False) -> IngestResult:
    """Add what the lake has not read of a log. The counts cover the earlier deliveries of its files too."""
    stream, lake = RANDOM if random else IMPRESSIONS if impressions else EVENTS, context.lake
    log = find_log(path, context.config.input)
    settings, stamps = ids.chosen(context.config, "input"), stamps_of(log)
    earlier = stream.standing(lake)
    known = _known(log, stamps, earlier)
    read = {file for step in known for file, stamp in step.settings["files"].items() if stamps.get(file) == stamp}
    fresh = {file: stamp for file, stamp in stamps.items() if file not in read}
    _check_reading(path, settings, known, fresh, earlier)
    if stream.unrecorded(lake):
        from tailwise.jobs.preparation.daily_counts import keep_counts

        keep_counts(context, stream)
        stream.record(lake)
    notes: list[str] = []
    try:
        if fresh:
            delivery, started = _delivery(context, stream, log, settings | {"files": fresh}, earlier), time.monotonic()
            known.append(replace(_take(context, delivery), seconds=time.monotonic() - started))
            lake.finish(stream.job, delivery.key, known[-1])
    except EmptyLogError as error:
        if not earlier:
            raise
        notes.append(f"{error}, so there is nothing to add")

    reasons: dict[str, int] = {}
    for step in known:
        reasons |= {reason: reasons.get(reason, 0) + n for reason, n in step.result["reasons"].items()}
    counts: Record = {name: sum(step.result.get(name, 0) for step in known) for name in _COUNTS}
    if logged := sum(step.result.get("logged", 0) for step in known):
        counts["logged"] = logged
    if notes := notes or (known[-1].result.get("notes", []) if known else []):
        counts["notes"] = notes
    return cast(IngestResult, counts | {"reasons": reasons, "files": len(stamps), "new_files": len(fresh)})


def _known(log: Log, stamps: dict[str, str], earlier: dict[str, Step]) -> list[Step]:
    """Find the deliveries that read some of the log's files as they are now."""
    steps = [step for step in earlier.values() if not step.result.get("again")]
    if log.format == "delta":  # which is as it was last read, or is not known
        steps = list(_of_table(log.root, stamps[str(log.root)].split()[0], earlier).values())[-1:]
        mark = commit_mark(log.root, _version(stamps))
        steps = [step for step in steps if step.result.get("mark", mark) == mark and not step.result.get("again")]
    return [step for step in steps if step.settings["files"].items() & stamps.items()]


def _check_reading(
    path: str, settings: Record, known: list[Step], fresh: dict[str, str], earlier: dict[str, Step]
) -> None:
    """Refuse settings under which files that the lake holds would give other events."""
    unlike = known and all(_reading(step.settings) != _reading(settings) for step in known)
    changed = [step for step in earlier.values() if step.settings["files"].keys() & fresh.keys()]
    if unlike or (changed and all(_identity(step.settings) != _identity(settings) for step in changed)):
        raise InputError(
            f"the lake already holds {path}, read with other input settings; use those, "
            "take it back with `tailwise withdraw`, or ingest a file of a new name by itself"
        )


def _delivery(context: Context, stream: Stream, log: Log, settings: Record, earlier: dict[str, Step]) -> Delivery:
    fresh = replace(log, files=[file for file in log.files if str(file) in settings["files"]])
    reading = context.config.input if stream is EVENTS else ImpressionInput.of(context.config.input)
    source, notes = _as_before(LogSource(str(log.root), reading, fresh, layout_of(fresh, reading)), earlier)
    timed = "time" in source.layout.roles
    if any(step.result["timed"] != timed for step in earlier.values()):
        has, lacks = (fresh.files[0], "the lake") if timed else ("the lake", fresh.files[0])
        advice = "--set input.time=false reads none" if timed else "input.time names their column"
        raise InputError(f"{has} has times and {lacks} has none, so their events cannot be put in one order; {advice}")

    # Without times, files that are ingested one by one keep the order in which they came.
    before = {file for step in earlier.values() for file in step.settings["files"]} - settings["files"].keys()
    beside = (
        {file for file in before if file.startswith(f"{log.root}/")} if timed else before & set(map(str, log.files))
    )
    every = stream.deliveries(context.lake)  # no position or key is used again, even after a withdrawal
    about: Record = {"timed": timed, "backfill": any(file > str(fresh.files[0]) for file in beside), "turn": len(every)}
    about |= {"notes": notes + (list(on_columns(source.layout, source.settings)) if stream is EVENTS else [])}
    about |= {"as_before": True} if notes else {}
    key = ids.digest(settings["files"])
    if stream is not EVENTS:  # one file can be given as both, and they share the table of rejects
        key = ids.digest(stream.job, key)
    key = ids.digest(key, len(every)) if key in every else key
    delivery = Delivery(stream, source, key, sum(step.result["rows"] for step in every.values()), Step(settings, about))
    return _since_last(delivery, earlier) if log.format == "delta" else delivery


def _as_before(source: LogSource, earlier: dict[str, Step]) -> tuple[LogSource, list[str]]:
    """Keep to the time that an earlier release guessed, where the lake has none, or holds these very files."""
    layout, files = source.layout, set(map(str, source.log.files))
    old = [step for step in earlier.values() if step.result.get("as_before", "turn" not in step.result)]
    if source.settings.time is not None or "time" not in layout.roles:
        return source, []
    names = layout.names[: layout.width] if source.log.format in ("text", "json") else layout.names
    then = next((name for name in names if plain_name(name) in " ".join(EARLIER_TIMES).split()), False)
    untimed = (
        any(not step.result["timed"] for step in old) and not then and not (layout.placed and "time" in layout.own)
    )
    again = then and then != layout.columns["time"] and any(files & step.settings["files"].keys() for step in old)
    if not untimed and not again:
        return source, []
    settings = source.settings.model_copy(update={"time": then})
    note = f"{layout.columns['time']} is not read as the time, as the lake's earlier events lack it; a new lake would"
    return replace(source, settings=settings, layout=layout_of(source.log, settings)), [note]


def _version(stamps: dict[str, str]) -> int:
    return int(next(iter(stamps.values())).split()[1])


def _of_table(root: Path, table_id: str, earlier: dict[str, Step]) -> dict[str, Step]:
    """Find the deliveries of a Delta table, oldest first."""
    own = [pair for pair in earlier.items() if pair[1].settings["files"].get(str(root), "").split()[:1] == [table_id]]
    return dict(sorted(own, key=lambda pair: (pair[1].result.get("turn", -1), _version(pair[1].settings["files"]))))


def _since_last(delivery: Delivery, earlier: dict[str, Step]) -> Delivery:
    """Narrow a Delta table's delivery to its appended files, if appends are all that happened."""
    source, root, stamps = delivery.source, delivery.source.log.root, delivery.step.settings["files"]
    version, own = _version(stamps), _of_table(root, stamps[str(root)].split()[0], earlier)
    delivery = replace(delivery, source=replace(source, version=version))
    delivery.step.result["mark"] = commit_mark(root, version)
    if not own:
        return delivery
    last, removed = list(own.values())[-1], source.settings.removed
    if _reading(last.settings) != _reading(delivery.step.settings):
        raise InputError(f"the lake already holds {root}, read with other input settings; use those, or a new lake")
    since = changes(root, _version(last.settings["files"]), version, last.result.get("mark"))
    if since.appended is not None and not last.result.get("again"):
        return replace(delivery, source=replace(source, log=Log("parquet", root, since.appended)), appended=True)
    if removed == "keep" or (removed == "auto" and since.overwritten and not since.doubt):
        delivery.step.result["afresh"] = True
        return delivery
    # A batch that repeated earlier rows does not own them, so the deliveries before it are compared too.
    batches = [(place, step) for place, step in enumerate(own.values()) if step.result.get("afresh")]
    start = max((place for place, step in batches if not step.result["duplicates"]), default=0)
    overlap = "it was overwritten by rows that the lake had in part" if batches and batches[-1][0] > start else None
    doubt = (since.doubt or overlap) if removed == "auto" else None
    return replace(delivery, supersedes=tuple(own)[start:], doubt=doubt)


def _take(context: Context, delivery: Delivery) -> Step:
    if not delivery.source.log.files:  # a Delta table that was only compacted
        return Step(delivery.step.settings, delivery.step.result | dict.fromkeys(_COUNTS, 0) | {"reasons": {}})
    context.terminal.say(f"ingest: reading {delivery.source.layout}")
    with context.terminal.bar("ingest"):
        from tailwise.jobs.preparation.ingest_spark import store_delivery

        return store_delivery(context, delivery)


def _reading(settings: Record) -> Record:
    return {key: value for key, value in settings.get("input", {}).items() if key not in _NOT_READING}


def _identity(settings: Record) -> Record:
    return {key: value for key, value in settings.get("input", {}).items() if key in _IDENTITY}


def stamps_of(log: Log) -> dict[str, str]:
    """Give for each file, or for the Delta table, what changes when it does."""
    if log.format == "delta":
        table = source_table(log)
        return {str(log.root): f"{table.metadata().id} {table.version()}"}
    return {str(file): f"{stamp.size} {stamp.mark}" for file, stamp in log.stamps.items()}
