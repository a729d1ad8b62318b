"""What every job is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tailwise.jobs import ids
from tailwise.jobs.config import Config
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.lake import Lake, Record, Step
from tailwise.jobs.terminal import Terminal
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.places import in_s3, listing

if TYPE_CHECKING:
    from tailwise.jobs.spark_tables import SparkTables


@dataclass(frozen=True)
class Context:
    config: Config
    lake: Lake
    engines: Engines
    terminal: Terminal

    def tables(self, incoming: list[Path] | None = None) -> "SparkTables":
        """Starts Spark, sized for the lake's events and any files or folders about to join them."""
        from tailwise.jobs.spark_tables import SparkTables

        places = [self.lake.root / "events", *(incoming or [])]
        size = sum(stamp.size for each in places for stamp in listing(each).values())
        return SparkTables(self.engines.spark(size, any(map(in_s3, places))), self.lake)

    def events_version(self) -> int:
        version = self.lake.data_version("events")
        if version is None:
            raise InputError(f"{self.lake.root} has no events; run `tailwise ingest` first")
        return version

    def dataset_id(self) -> str:
        """Of the config's view of the lake's latest events."""
        return ids.dataset_id(self.config, self.events_version(), self.lake.data_version("impressions"))

    def changed(self, *settings: str) -> "Context":
        return replace(self, config=self.config.changed(*settings))

    def once(self, job: str, key: str, settings: Record, work: Callable[[], Record]) -> Record:
        """The job's result for a key: found in the lake if these settings made it, and otherwise made now."""
        step = self.lake.steps(job).get(key)
        if step is None or step.settings != settings:
            if step is not None:
                self.lake.reopen(job, key)
            step = Step(settings, work())
            self.lake.finish(job, key, step)
        return step.result

    def result_of(self, job: str, key: str, settings: Record) -> Record:
        """The result of an earlier job that this one needs."""
        step = self.lake.steps(job).get(key)
        if step is None or step.settings != settings:
            raise InputError(f"run `tailwise {job}` first, with the same preset and settings as this command")
        return step.result
