"""The three Spark jobs that describe a dataset: popularity, propensities and shards.

Each is skipped, without starting Spark, when the lake already holds its result.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from tailwise.jobs import ids
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record

if TYPE_CHECKING:
    from tailwise.jobs.dataset_rows import DatasetRows


class Dataset:
    """Jobs run through one instance share the filtered, split events."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._events_version = context.events_version()
        self.id = ids.dataset_id(context.config, self._events_version)

    def popularity(self) -> Record:
        return self._once("popularity", {})

    def propensities(self) -> Record:
        self._context.result_of("popularity", self.id, {})
        return self._once("propensities", ids.chosen(self._context.config, "propensity"))

    def shards(self) -> Record:
        return self._once("shards", {})

    def _once(self, job: str, settings: Record) -> Record:
        def work() -> Record:
            with self._context.terminal.bar(job):
                return {"dataset_id": self.id, **getattr(self._rows, f"write_{job}")()}

        return self._context.once(job, self.id, settings, work)

    @cached_property
    def _rows(self) -> "DatasetRows":
        from tailwise.jobs.dataset_rows import DatasetRows

        return DatasetRows(self._context, self.id, self._events_version)
