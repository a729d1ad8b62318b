"""The Spark half of the popularity, propensities and shards jobs."""

from functools import cached_property

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.pipelines import filters, schemas
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.popularity import item_popularity, propensities
from tailwise.pipelines.sequences import sequences
from tailwise.pipelines.splits import SPLITS
from tailwise.recmodels.evaluation.bias import gini


class DatasetRows:
    def __init__(self, context: Context, dataset_id: str, events_version: int) -> None:
        self._config, self._id, self._events_version = context.config, dataset_id, events_version
        self._tables = context.tables()
        timed = any(step.result["timed"] for step in context.lake.steps("ingest").values())
        self._kind = self._config.split.kind.replace("auto", "time" if timed else "leave_one_out")
        if self._kind == "time" and not timed:
            raise InputError("split.kind=time needs a log with times; use leave_one_out, or name input.time")

    def write_popularity(self) -> Record:
        sizes = self._sizes
        version = self._tables.replace("item_popularity", self._popularity, "dataset_id", self._id)
        total = F.col("count") + F.col("validation_count") + F.col("test_count")
        # n events have under √(2n) distinct counts.
        histogram = np.array(sorted(self._popularity.groupBy(total).count().collect()))
        users = self._split.select("user_id").distinct().count()
        found = {"split": self._kind, "users": users, "items": int(histogram[:, 1].sum()), "gini": gini(*histogram.T)}
        return found | sizes | self._left_out(sizes["events"]) | {"version": version}

    def write_propensities(self) -> Record:
        counts = self._tables.read("item_popularity").where(F.col("dataset_id") == self._id)
        rows = propensities(counts, self._config.propensity)
        return {"version": self._tables.replace("propensities", rows, "dataset_id", self._id)}

    def write_shards(self) -> Record:
        events, settings = self._sizes["events"], self._config.shards
        shard_events = -(-events // max(settings.at_least, -(-events // settings.events)))
        rows = sequences(self._split, self._popularity, self._tables.read("users"), shard_events)
        version = self._tables.replace("sequences", rows, "dataset_id", self._id, "shard")
        written = self._tables.read("sequences", version).where(F.col("dataset_id") == self._id)
        trains = F.size(F.array_remove(F.array_remove("parts", schemas.VALIDATION), schemas.TEST))
        found = written.agg(F.max("shard"), F.max("user_index"), F.max(trains)).collect()[0]
        return {
            "shards": found[0] + 1,
            "user_rows": found[1] + 1,
            "longest_training_history": found[2],
            "version": version,
        }

    @cached_property
    def _log(self) -> DataFrame:
        return self._tables.read("events", self._events_version)

    @cached_property
    def _positives(self) -> DataFrame:
        columns = ["user_id", "item_id", *filters.ORDER, *(["source_name"] if self._kind == "files" else [])]
        return filters.positives(self._log, self._config.filter).select(columns)

    @cached_property
    def _singles(self) -> DataFrame:
        return filters.apply_repeat_policy(self._positives, self._config.filter)

    @cached_property
    def _split(self) -> DataFrame:
        return SPLITS[self._kind](filters.k_core(self._singles, self._config.filter), self._config.split)

    @cached_property
    def _popularity(self) -> DataFrame:
        return item_popularity(self._split, self._tables.read("items")).localCheckpoint()

    @cached_property
    def _sizes(self) -> Record:
        """The events in each part. A dataset that cannot be trained on is refused here."""
        columns = {"train": "count", "validation": "validation_count", "test": "test_count"}
        sums = self._popularity.agg(*map(F.sum, columns.values())).collect()[0]
        sizes = {part: size or 0 for part, size in zip(columns, sums, strict=True)}
        if not any(sizes.values()):
            dropped = self._left_out(0)["dropped"]
            why = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in dropped.items() if count)
            raise InputError(f"the filter settings leave none of the {sum(dropped.values()):,} events ({why})")
        if not sizes["train"]:
            raise InputError(f"the {self._kind} split leaves nothing to train on; check the split settings")
        if self._kind == "files" and not sizes["test"]:
            raise InputError(f"no file with events matches split.test_files ({self._config.split.test_files})")
        return sizes | {"events": sum(sizes.values())}

    def _left_out(self, events: int) -> Record:
        """How many events each filter took, if this many are left."""
        log, positives = self._log.count(), self._positives.count()
        if self._config.filter.repeats == "keep":  # then the figure is only shown, and hashes are far cheaper to count
            singles, pairs = positives, self._positives.select(F.xxhash64("user_id", "item_id")).distinct().count()
        else:
            singles = pairs = self._singles.count()
        dropped = {"not_positive": log - positives, "repeats": positives - singles, "too_few": singles - events}
        return {"repeats": positives - pairs, "dropped": dropped}
