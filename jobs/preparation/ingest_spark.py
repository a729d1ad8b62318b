"""The Spark half of the ingest job."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import date
from functools import partial

from pyspark.sql import DataFrame

from tailwise.jobs.context import Context
from tailwise.jobs.engines.spark import side_by_side
from tailwise.jobs.lake import LakeStore, predicate
from tailwise.jobs.lake.deliveries import EVENTS, IMPRESSIONS, RANDOM, Delivery
from tailwise.jobs.lake.spark_tables import SparkTables
from tailwise.jobs.lake.timeline import first_listed, record_live, stretches
from tailwise.jobs.preparation.admission import admitted
from tailwise.jobs.preparation.daily_counts import keep_counts
from tailwise.jobs.preparation.reading import read_source
from tailwise.jobs.preparation.sources import Incoming
from tailwise.pipelines import daily, reactions, schemas, served
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.events import (
    count_and_hash,
    delivered_by,
    differences,
    drop_copies,
    drop_duplicates,
    in_place_of_posted,
    less_logged,
    moved,
    new_indices,
    of_delivery,
)
from tailwise.pipelines.logs.read import number_rows
from tailwise.pipelines.materializing import materialize

_SHIFTED_ROWS, _SHIFTED_SHARE = 3, 0.9


def store_delivery(context: Context, incoming: Incoming) -> Delivery:
    """Store a delivery's rows, once all have been read. Every write before the events' can be repeated."""
    lake, stream, source = context.lake, incoming.stream, incoming.source
    tables = context.tables(source.log.files)
    read = read_source(tables.spark, context.engines.scratch, source, first=not stream.standing(lake))
    rows = of_delivery(number_rows(read.rows, read.root, source.log.root), incoming.key, incoming.first_position)
    rows, twins, forgotten = admitted(rows, read.counts, source.layout, lake, tables)
    total = read.counts.good + sum(read.counts.reasons.values())

    earlier = tables.read_if_any(stream.table)
    days = [] if earlier is None else daily.stretches(read.rows)
    schema = schemas.EVENTS if stream is EVENTS else schemas.IMPRESSIONS
    events, lost = _new_events(schemas.widened(rows.where("reason IS NULL"), schema), earlier, days, incoming)
    if stream is IMPRESSIONS:
        events = _joined_to_lists(events, tables, lake)
    if (removed := 0 if lost is None else lost.count()) and incoming.doubt:
        raise InputError(
            f"{source.log.root} lacks {removed:,} events that the lake has from it, and {incoming.doubt}; "
            "set input.removed=follow to remove them, or input.removed=keep"
        )
    posted = [key for key, each in stream.standing(lake).items() if each.posted]
    if earlier is not None and incoming.delivery.timed and (posted or incoming.delivery.posted):
        near = earlier.where(daily.within("event_time", days, time=True))
        if incoming.delivery.posted:
            events = less_logged(events, near.where(~delivered_by(*posted)))
        else:
            events, replaced = in_place_of_posted(events, near.where(delivered_by(*posted)))
            lost, removed = replaced if lost is None else lost.unionByName(replaced), removed + replaced.count()
    added, fingerprint = count_and_hash(events)
    if earlier is not None and added and not source.ordered and source.log.stamps:
        _refuse_shifted(events, added, earlier, incoming, lake)
    rejects, reasons = rows.where("reason IS NOT NULL"), read.counts.reasons
    if reasons and (lake.version("rejects") is not None or forgotten):
        rejects = _new_rejects(rejects, tables, incoming.key)
        reasons = dict(map(tuple, rejects.groupBy("reason").count().collect()))
    rejected = sum(reasons.values())
    delivery = replace(
        incoming.delivery,
        rows=total,
        events=added,
        rejects=rejected,
        duplicates=total - forgotten - added - rejected,
        forgotten=forgotten,
        removed=removed,
        logged=reactions.count_logged(events) if stream is IMPRESSIONS else added if stream is RANDOM else 0,
        reasons=reasons,
        float_ids=bool(read.counts.float_id),
        instant=read.counts.one_instant,
        fingerprint=fingerprint,
        notes=incoming.delivery.notes + read.notes + twins * (not read.counts.float_id),
    )

    lake.create()
    writes: list[Callable[[], object]] = []
    if rejected or lake.version("rejects") is None:
        rejects = schemas.conform(rejects, schemas.REJECTS)
        writes.append(partial(tables.replace, "rejects", rejects, "ingest_id", incoming.key))
    if added and stream is EVENTS:
        writes += [partial(_index_new, tables, events, kind) for kind in ("user", "item")]
    side_by_side(tables.spark, *writes)
    events, note = schemas.conform(events, schema), json.dumps({incoming.key: asdict(delivery.step)})
    if lost is not None and removed:
        tables.swap(stream.table, lost, events, "position", note)
        keep_counts(context, stream)
    elif added:
        in_step = earlier is not None and stream.counted(lake)
        tables.append(stream.table, events, note)
        keep_counts(context, stream, (events, days) if in_step else None)
    return delivery


def _joined_to_lists(impressions: DataFrame, tables: SparkTables, lake: LakeStore) -> DataFrame:
    """Give impressions the ranks and propensities of the lists that they showed, as far as the lake knows those."""
    answers = tables.read_if_any("served")
    named, others = (None, impressions) if answers is None else served.by_list_id(impressions, answers)
    record_live(lake)
    if lake.steps("live"):
        since, live = first_listed(lake), []
        for own in stretches(lake, served.first_time(others, since)):
            lists = tables.read("recommendations", own.version).where(predicate(run_id=own.run_id))
            live.append((served.while_live(since, own.start, own.end, own.test, own.low, own.high), lists, own.explore))
        others = served.by_time(others, live) if live else others
    return others if named is None else named.unionByName(others)


def _refuse_shifted(events: DataFrame, added: int, earlier: DataFrame, incoming: Incoming, lake: LakeStore) -> None:
    """Refuse a file with no times that has come again with its rows moved, which would all be added once more."""
    files, earlier_deliveries = incoming.delivery.files.keys(), incoming.stream.standing(lake).values()
    if added < _SHIFTED_ROWS or not any(files & each.files.keys() for each in earlier_deliveries):
        return
    if (repeats := moved(events, earlier).count()) > _SHIFTED_SHARE * added:
        raise InputError(
            f"{incoming.source.log.label} has no times and has changed: {repeats:,} rows that the lake has now stand "
            "on other lines; take the earlier delivery back with `tailwise withdraw`, or if they are new events, "
            "give the file a new name"
        )


def _index_new(tables: SparkTables, events: DataFrame, kind: str) -> None:
    tables.append(f"{kind}s", new_indices(events, tables.read_if_any(f"{kind}s"), kind))


def _new_events(
    events: DataFrame, earlier: DataFrame | None, days: list[tuple[date, date]], incoming: Incoming
) -> tuple[DataFrame, DataFrame | None]:
    """Give the events that the lake lacks, and those of its own that their source has lost."""
    source, lost = incoming.source, None
    if not source.ordered and len(source.log.stamps) > 1:
        events = drop_copies(events)
    if earlier is not None and incoming.supersedes:
        own = delivered_by(*incoming.supersedes)
        events, lost = differences(drop_duplicates(events, None, source.ordered), earlier.where(own))
        earlier = earlier.where(~own)
    if earlier is None or (not source.ordered and (incoming.appended or incoming.supersedes)):
        return drop_duplicates(events, None, source.ordered), lost
    return drop_duplicates(events, earlier.where(daily.within("event_time", days, time=True)), source.ordered), lost


def _new_rejects(rejects: DataFrame, tables: SparkTables, key: str) -> DataFrame:
    """Leave out the bad rows that an earlier delivery of the same file had."""
    earlier = tables.read_if_any("rejects")
    if earlier is None:
        return rejects
    return materialize(rejects.join(earlier.where(~delivered_by(key)), ["source", "source_row", "raw"], "left_anti"))
