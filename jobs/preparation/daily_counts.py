"""Keeping the daily counts in step with their rows, and reading popularity from them."""

from datetime import date

from pyspark.sql import DataFrame

from tailwise.jobs.context import Context
from tailwise.jobs.lake.deliveries import EVENTS, IMPRESSIONS, Stream
from tailwise.pipelines import daily, filters
from tailwise.pipelines.popularity import recounted
from tailwise.pipelines.reactions import looked_at


def keep_counts(context: Context, stream: Stream, new: tuple[DataFrame, list[tuple[date, date]]] | None = None) -> None:
    """Bring the counts up to date: by adding ``new``, the only rows that they lack, with their days; or afresh."""
    lake = context.lake
    if stream.counts is None or stream.counted(lake) or (stream is EVENTS and not stream.timed(lake)):
        return
    tables, note = context.tables(), str(lake.data_version(stream.table))
    if new is None:
        tables.overwrite(stream.counts, daily.daily_counts(tables.read(stream.table)), note)
    else:
        touched = daily.within("day", new[1])
        counts = daily.daily_counts(new[0], tables.read(stream.counts).where(touched))
        tables.overwrite(stream.counts, counts, note, touched)


def counts_of(context: Context, stream: Stream) -> DataFrame:
    assert stream.counts is not None
    keep_counts(context, stream)
    return context.tables().read(stream.counts)


def taken(context: Context, last: date | None) -> DataFrame:
    """Count each item's events of the chosen types up to a day, weighted by their age."""
    counts = filters.of_types(counts_of(context, EVENTS), context.config.filter)
    return daily.counts_until(counts, "count", last, context.config.popularity)


def exposed(context: Context) -> bool:
    return context.config.propensity.exposure and context.lake.version(IMPRESSIONS.table) is not None


def with_exposure(context: Context, items: DataFrame, last: date | None, decay: float | None = None) -> DataFrame:
    """Make each item's ``count`` how often it was shown. What was taken was shown, whatever the impressions miss."""
    rows = looked_at(context.tables().read(IMPRESSIONS.table), decay) if decay else counts_of(context, IMPRESSIONS)
    shown = daily.counts_until(rows, "shown", last, context.config.popularity)
    return recounted(items, shown, at_least=True)
