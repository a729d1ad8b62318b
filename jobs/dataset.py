"""The three Spark jobs that describe a dataset: popularity, propensities and shards.

Each is skipped, without starting Spark, when the lake already holds its result.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from tailwise.jobs import ids
from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.deliveries import EVENTS
from tailwise.jobs.lake import Record
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import PopularitySettings

if TYPE_CHECKING:
    from tailwise.jobs.dataset_rows import DatasetRows
    from tailwise.jobs.snapshot_rows import SnapshotRows


class Dataset:
    """Jobs run through one instance share the filtered, split events."""

    def __init__(self, context: Context) -> None:
        self._context, self._config = context, context.config
        self._events_version = context.events_version()
        self.id = context.dataset_id()
        if self._config.popularity != PopularitySettings() and not EVENTS.timed(context.lake):
            raise InputError("the popularity settings need a log with times")
        if self._config.popularity.as_of:
            self.id = ids.digest(self.id, ids.chosen(self._config, "popularity"))

    def popularity(self) -> Record:
        return self._once("popularity", {})

    def propensities(self) -> Record:
        if self._config.popularity.as_of:  # which is as cheap as asking for it
            self.popularity()
        self._context.result_of("popularity", self.id, {})
        return self._once("propensities", ids.propensity_settings(self._config))

    def shards(self) -> Record:
        check_trainable(self._config)
        return self._once("shards", {})

    def _once(self, job: str, settings: Record) -> Record:
        def work() -> Record:
            with self._context.terminal.bar(job):
                return {"dataset_id": self.id, **getattr(self._rows, f"write_{job}")()}

        result = self._context.once(job, self.id, settings, work)
        if self._config.train.refit and self._config.split.hold_out and not self._config.popularity.as_of:
            getattr(self._whole, job)()
        return result

    @cached_property
    def _whole(self) -> "Dataset":
        """What a refit trains on."""
        return Dataset(self._context.changed("split.hold_out=false"))

    @cached_property
    def _rows(self) -> "DatasetRows | SnapshotRows":
        from tailwise.jobs.dataset_rows import DatasetRows
        from tailwise.jobs.snapshot_rows import SnapshotRows

        if self._config.popularity.as_of:
            return SnapshotRows(self._context, self.id)
        return DatasetRows(self._context, self.id, self._events_version)


def check_trainable(config: Config) -> None:
    if config.popularity.as_of:
        raise InputError(
            "popularity.as_of counts held-out events too, so it is for `popularity` and `propensities` alone; "
            "to train as of a date, set split.validation_from"
        )
