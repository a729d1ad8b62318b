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

_COLUMNS = ("user_id", "item_id", "event_time", "sequence", "position", "source_name")


class DatasetRows:
    def __init__(self, context: Context, dataset_id: str, events_version: int) -> None:
        self._config, self._id, self._events_version = context.config, dataset_id, events_version
        self._tables = context.tables()
        timed = any(step.result["timed"] for step in context.lake.steps("ingest").values())
        self._kind = self._config.split.kind.replace("auto", "time" if timed else "leave_one_out")
        if self._kind == "time" and not timed:
            raise InputError("split.kind=time needs a log with times; use leave_one_out, or name input.time")

    def write_popularity(self) -> Record:
        events, counts = self._split
        version = self._tables.replace("item_popularity", self._popularity, "dataset_id", self._id)
        total = F.col("count") + F.col("validation_count") + F.col("test_count")
        # n events have under √(2n) distinct counts.
        histogram = np.array(sorted(self._popularity.groupBy(total).count().collect()))
        users = events.select("user_id").distinct().count()
        items = int(histogram[:, 1].sum())
        return counts | {"users": users, "items": items, "gini": gini(*histogram.T), "version": version}

    def write_propensities(self) -> Record:
        counts = self._tables.read("item_popularity").where(F.col("dataset_id") == self._id)
        rows = propensities(counts, self._config.propensity)
        return {"version": self._tables.replace("propensities", rows, "dataset_id", self._id)}

    def write_shards(self) -> Record:
        events, counts = self._split
        settings = self._config.shards
        shard_events = -(-counts["events"] // max(settings.at_least, -(-counts["events"] // settings.events)))
        rows = sequences(events, self._popularity, self._tables.read("users"), shard_events).localCheckpoint()
        version = self._tables.replace("sequences", rows, "dataset_id", self._id, "shard")
        trains = F.size(F.filter("parts", lambda part: part == schemas.TRAIN))
        found = rows.agg(F.max("shard"), F.max("user_index"), F.max(trains)).collect()[0]
        return {
            "shards": found[0] + 1,
            "user_rows": found[1] + 1,
            "longest_training_history": found[2],
            "version": version,
        }

    @cached_property
    def _popularity(self) -> DataFrame:
        return item_popularity(self._split[0], self._tables.read("items")).localCheckpoint()

    @cached_property
    def _split(self) -> tuple[DataFrame, Record]:
        """The dataset's events with their parts, and how many events each stage left."""
        settings = self._config.filter
        stages = {"log": self._tables.read("events", self._events_version)}
        stages["positive"] = filters.positives(stages["log"], settings).select(*_COLUMNS)
        stages["single"] = filters.apply_repeat_policy(stages["positive"], settings)
        events = SPLITS[self._kind](filters.k_core(stages["single"], settings), self._config.split)
        events = events.drop("source_name").localCheckpoint()

        parts = {row["part"]: row["count"] for row in events.groupBy("part").count().collect()}
        total = sum(parts.values())
        log, positive = stages["log"].count(), stages["positive"].count()
        pairs = stages["positive"].select("user_id", "item_id").distinct().count()
        single = positive if settings.repeats == "keep" else pairs
        dropped = {"not_positive": log - positive, "repeats": positive - single, "too_few": single - total}
        if not total:
            why = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in dropped.items() if count)
            raise InputError(f"the filter settings leave none of the {log:,} events ({why})")
        if schemas.TRAIN not in parts:
            raise InputError(f"the {self._kind} split leaves nothing to train on; check the split settings")
        if self._kind == "files" and schemas.TEST not in parts:
            raise InputError(f"no file with events matches split.test_files ({self._config.split.test_files})")
        sizes = {name: parts.get(part, 0) for part, name in enumerate(("train", "validation", "test"))}
        return events, {"split": self._kind, "events": total, "repeats": positive - pairs, "dropped": dropped} | sizes
