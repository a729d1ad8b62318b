"""The three Spark jobs that describe a dataset: popularity, propensities and shards.

Each is skipped, without starting Spark, when the lake already holds its result.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, cast

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.context import Context, R
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.datasets import PopularityResult, PropensitiesResult, ShardsResult
from tailwise.jobs.lake.deliveries import EVENTS
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import PopularitySettings

if TYPE_CHECKING:
    from tailwise.jobs.preparation.dataset_spark import DatasetRows
    from tailwise.jobs.preparation.snapshot_spark import SnapshotRows


class Dataset:
    """The config's view of the lake's latest events. Jobs run through one instance share its work."""

    def __init__(self, context: Context) -> None:
        self._context, self._config = context, context.config
        self._events_version = context.events_version()
        self.id = context.dataset_id()
        if self._config.popularity != PopularitySettings() and not EVENTS.timed(context.lake):
            raise InputError("the popularity settings need a log with times")
        if self._config.popularity.as_of:
            self.id = ids.digest(self.id, ids.chosen(self._config, "popularity"))

    def popularity(self) -> PopularityResult:
        """Count each item's events in each part of the split."""
        result = self._once("popularity", {}, lambda: self._rows.write_popularity())
        if self._whole:
            self._whole.popularity()
        return result

    def propensities(self) -> PropensitiesResult:
        """Turn those counts into propensities and weights."""
        if self._config.popularity.as_of:  # which is as cheap as asking for it
            self.popularity()
        self._context.popularity_of(self.id)
        result = self._once(
            "propensities", ids.propensity_settings(self._config), lambda: self._rows.write_propensities()
        )
        if self._whole:
            self._whole.propensities()
        return result

    def shards(self) -> ShardsResult:
        """Write each user's split history, in shards."""
        check_trainable(self._config)
        result = self._once("shards", {}, lambda: cast("DatasetRows", self._rows).write_shards())
        if self._whole:
            self._whole.shards()
        return result

    def _once(self, job: str, settings: Tree, write: Callable[[], R]) -> R:
        def work() -> R:
            with self._context.terminal.bar(job):
                return write()

        return self._context.once(job, self.id, settings, work)

    @cached_property
    def _whole(self) -> "Dataset | None":
        """The dataset that a refit trains on, if one is asked for."""
        wanted = self._config.train.refit and self._config.split.hold_out and not self._config.popularity.as_of
        return Dataset(self._context.updated({"split.hold_out": False})) if wanted else None

    @cached_property
    def _rows(self) -> "DatasetRows | SnapshotRows":
        from tailwise.jobs.preparation.dataset_spark import DatasetRows
        from tailwise.jobs.preparation.snapshot_spark import SnapshotRows

        if self._config.popularity.as_of:
            return SnapshotRows(self._context, self.id)
        return DatasetRows(self._context, self.id, self._events_version)


def check_trainable(config: Config) -> None:
    if config.popularity.as_of:
        raise InputError(
            "popularity.as_of counts held-out events too, so it is for `popularity` and `propensities` alone; "
            "to train as of a date, set split.validation_from"
        )
