"""Popularity and propensities as of a date, from the daily counts alone."""

from functools import cached_property

from pyspark.sql import DataFrame

from tailwise.jobs.context import Context
from tailwise.jobs.lake.datasets import PopularityResult, PropensitiesResult
from tailwise.jobs.lake.deliveries import EVENTS
from tailwise.jobs.preparation import daily_counts
from tailwise.pipelines import daily, filters, statistics
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.materializing import hold
from tailwise.pipelines.popularity import propensities, renumbered, unsplit


class SnapshotRows:
    """Writes the counts and propensities of one day."""

    def __init__(self, context: Context, snapshot_id: str) -> None:
        self._context, self._id, self._day = context, snapshot_id, context.config.popularity.as_of
        self._tables = context.tables()

    def write_popularity(self) -> PopularityResult:
        items, events = statistics.totals(self._items, "count")
        if not events:
            raise InputError(f"no event counts on {self._day}; check the popularity and filter.event_types settings")
        version = self._tables.replace("item_popularity", unsplit(self._items), "dataset_id", self._id)
        return {"dataset_id": self._id, "as_of": str(self._day), "items": items, "events": events, "version": version}

    def write_propensities(self) -> PropensitiesResult:
        exposure = daily_counts.exposed(self._context)
        decay = self._context.config.propensity.position_decay
        items = daily_counts.with_exposure(self._context, self._items, self._day, decay) if exposure else self._items
        rows = propensities(items, self._context.config.propensity)
        version = self._tables.replace("propensities", rows, "dataset_id", self._id)
        return {"dataset_id": self._id, "exposure": exposure, "version": version}

    @cached_property
    def _items(self) -> DataFrame:
        """Every item that had appeared by the day."""
        config, days = self._context.config, daily_counts.counts_of(self._context, EVENTS)
        seen = daily.seen_until(days, filters.is_of_types(config.filter), self._day, config.popularity)
        return hold(renumbered(seen, self._tables.read("items")))
