"""What every job is given."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.lake import LakeStore, Record, Step, ids
from tailwise.jobs.lake.datasets import PopularityResult, ShardsResult
from tailwise.jobs.lake.deliveries import EVENTS, IMPRESSIONS, RANDOM
from tailwise.jobs.lake.journaled import explored_slots
from tailwise.jobs.progress import Progress
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import listing

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from tailwise.jobs.lake.spark_tables import SparkTables

R = TypeVar("R", bound=Mapping[str, Any])
Results = Iterator[tuple[str, Any]]
"""Each job's name and result, as it finishes."""

_PLAIN, _PACKING = (".csv", ".tsv", ".txt", ".dat", ".json", ".jsonl"), 6
"""A log that is not plain text counts as so many times its size. Parquet can hold an event in under three bytes."""


@dataclass(frozen=True)
class Context:
    """A config, its lake, the engines, and where progress goes."""

    config: Config
    lake: LakeStore
    engines: Engines
    terminal: Progress
    given: Tree | None = None
    """The keys that the command itself names. If unknown, those that are not at their defaults."""

    def tables(self, incoming: list[Path] | None = None) -> "SparkTables":
        """Start Spark, sized for the lake's events and any files or folders about to join them."""
        from tailwise.jobs.lake.spark_tables import SparkTables

        paths = [self.lake.root / "events", *(incoming or [])]
        size = sum(stamp.size for stamp in listing(paths[0]).values())
        for each in paths[1:]:
            size += sum(own.size for own in listing(each).values()) * (1 if each.suffix in _PLAIN else _PACKING)
        return SparkTables(self.engines.spark_for(size, *paths), self.lake)

    def events_version(self) -> int:
        version = self.lake.data_version("events")
        if version is None:
            raise InputError(f"{self.lake.root} has no events; run `tailwise ingest` first")
        return version

    def dataset_id(self) -> str:
        """Give the id of the config's view of the lake's latest events."""
        return self.dataset_ids()(self.config)

    def dataset_ids(self) -> Callable[[Config], str]:
        """Read the lake once, and give the function from any config to its dataset's id."""
        events, fingerprints = self.events_version(), EVENTS.fingerprints(self.lake)
        impressions, random = (self.lake.data_version(stream.table) for stream in (IMPRESSIONS, RANDOM))
        explored = explored_slots(self.lake)
        return lambda config: ids.dataset_id(config, events, impressions, random, fingerprints, explored)

    def changed(self, *settings: str) -> "Context":
        return replace(self, config=self.config.changed(*settings))

    def updated(self, tree: Tree) -> "Context":
        return replace(self, config=self.config.updated(tree))

    def once(self, job: str, key: str, settings: Tree, work: Callable[[], R]) -> R:
        """Give the job's result for a key: found in the lake if these settings made it, and otherwise made now."""
        step = self.lake.steps(job).get(key)
        if step is None or step.settings != settings:
            if step is not None:
                self.lake.reopen(job, key)
            started = time.monotonic()
            step = Step(settings, dict(work()), time.monotonic() - started)
            self.lake.finish(job, key, step)
            self.engines.free_gpus()
        return cast(R, step.result)

    def result_of(self, job: str, key: str, settings: Tree) -> Record:
        """Give the result of an earlier job that this one needs."""
        step = self.lake.steps(job).get(key)
        if step is None or step.settings != settings:
            raise InputError(f"run `tailwise {job}` first, with the same preset and settings as this command")
        return step.result

    def popularity_of(self, dataset_id: str) -> PopularityResult:
        """Give a dataset's size and split."""
        return cast(PopularityResult, self.result_of("popularity", dataset_id, {}))

    def shards_of(self, dataset_id: str) -> ShardsResult:
        """Tell how a dataset's sequences lie in their table."""
        return cast(ShardsResult, self.result_of("shards", dataset_id, {}))


@contextmanager
def opened(
    config: Config,
    lake: LakeStore,
    progress: Progress,
    writes: bool,
    spark: "SparkSession | None" = None,
    exits: bool = True,
    given: Tree | None = None,
) -> Iterator[Context]:
    """Give jobs their context, with the lake's lock if they write, and stop the engines that they started."""
    with (
        lake.locked(config.lock, progress.say, exits) if writes else nullcontext(),
        Engines(config, lake.scratch if writes else None, spark) as engines,
    ):
        yield Context(config, lake, engines, progress, given)
