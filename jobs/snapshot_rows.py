"""Popularity and propensities as of a date, from the daily counts alone."""

from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.jobs import daily_rows
from tailwise.jobs.context import Context
from tailwise.jobs.deliveries import EVENTS
from tailwise.jobs.lake import Record
from tailwise.pipelines import daily, filters, schemas
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.ordering import total_before
from tailwise.pipelines.popularity import propensities


class SnapshotRows:
    def __init__(self, context: Context, snapshot_id: str) -> None:
        self._context, self._id, self._day = context, snapshot_id, context.config.popularity.as_of
        self._tables = context.tables()

    def write_popularity(self) -> Record:
        items, events = self._items.agg(F.count("*"), F.sum("count")).collect()[0]
        if not events:
            raise InputError(f"no event counts on {self._day}; check the popularity and filter.event_types settings")
        whole = {"count": F.round("count"), "validation_count": F.lit(0), "test_count": F.lit(0)}
        rows = schemas.conform(self._items.withColumns(whole), schemas.ITEM_POPULARITY)
        version = self._tables.replace("item_popularity", rows, "dataset_id", self._id)
        return {"as_of": str(self._day), "items": items, "events": events, "version": version}

    def write_propensities(self) -> Record:
        exposure = daily_rows.exposed(self._context)
        items = daily_rows.with_exposure(self._context, self._items, self._day) if exposure else self._items
        rows = propensities(items, self._context.config.propensity)
        return {"exposure": exposure, "version": self._tables.replace("propensities", rows, "dataset_id", self._id)}

    @cached_property
    def _items(self) -> DataFrame:
        """Every item that had appeared by the day."""
        config, days = self._context.config, daily_rows.counts_of(self._context, EVENTS)
        seen = daily.seen_until(days, filters.is_of_types(config.filter), self._day, config.popularity)
        items = self._tables.read("items").withColumnRenamed("item_index", "stable")
        counts = items.join(seen, "item_id", "inner").localCheckpoint()
        return total_before(counts, "stable", F.lit(1), "item_index").localCheckpoint()
