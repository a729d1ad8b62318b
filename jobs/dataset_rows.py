"""The Spark half of the popularity, propensities and shards jobs."""

from datetime import date, timedelta
from functools import cached_property

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.jobs import daily_rows
from tailwise.jobs.context import Context
from tailwise.jobs.deliveries import EVENTS
from tailwise.jobs.lake import Record
from tailwise.pipelines import filters, schemas
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.events import in_name_order, typed
from tailwise.pipelines.popularity import item_popularity, propensities, recounted
from tailwise.pipelines.sequences import sequences
from tailwise.pipelines.splits import SPLITS
from tailwise.recmodels.evaluation.bias import gini


class DatasetRows:
    def __init__(self, context: Context, dataset_id: str, events_version: int) -> None:
        self._config, self._id, self._events_version = context.config, dataset_id, events_version
        self._context, timed = context, EVENTS.timed(context.lake)
        self._kind = self._config.split.kind.replace("auto", "time" if timed else "leave_one_out")
        if self._kind == "time" and not timed:
            raise InputError("split.kind=time needs a log with times; use leave_one_out, or name input.time")
        if self._config.popularity.by_age and self._kind != "time":
            raise InputError(f"with the {self._kind} split, recent days hold test events; use split.kind=time")
        self._tables = context.tables()

    def write_popularity(self) -> Record:
        sizes = self._sizes
        version = self._tables.replace("item_popularity", self._popularity, "dataset_id", self._id)
        total = F.col("count") + F.col("validation_count") + F.col("test_count")
        # n events have under √(2n) distinct counts.
        histogram = np.array(sorted(self._popularity.groupBy(total).count().collect()))
        users, dates = self._users
        found = {"split": self._kind, "users": users, "items": int(histogram[:, 1].sum()), "gini": gini(*histogram.T)}
        if wanted := self._config.filter.event_types:  # a misspelt one would lose its events in silence
            there = filters.of_types(self._log, self._config.filter).select(F.lower("event_type")).distinct().collect()
            found["absent_types"] = [name for name in wanted if (name.lower(),) not in there]
        return found | sizes | self._left_out(sizes["events"]) | dates | {"version": version}

    def write_propensities(self) -> Record:
        counts = self._tables.read("item_popularity").where(F.col("dataset_id") == self._id)
        context, exposure = self._context, daily_rows.exposed(self._context)
        if self._config.popularity.by_age:
            recent = daily_rows.taken(context, self._last_training_day).localCheckpoint()
            if recent.isEmpty():
                raise InputError("no whole day of training events lies in the window; check the popularity settings")
            counts = recounted(counts, recent)
        if exposure:
            counts = daily_rows.with_exposure(context, counts, self._last_training_day)
        rows = propensities(counts, self._config.propensity, self._config.train.catalogue == "all")
        return {"exposure": exposure, "version": self._tables.replace("propensities", rows, "dataset_id", self._id)}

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
    def _last_training_day(self) -> date | None:
        """The last whole day before any held-out event. None where the split is not by time."""
        if self._kind != "time":
            return None
        found = self._context.result_of("popularity", self._id, {})
        start = found["held_out_from"] if "held_out_from" in found else self._users[1]["held_out_from"]
        if start is not None:
            return date(1970, 1, 1) + timedelta(start // 86_400 - 1)
        last: date = daily_rows.counts_of(self._context, EVENTS).agg(F.max("day")).collect()[0][0]
        return last

    @cached_property
    def _users(self) -> tuple[int, dict[str, int | None]]:
        """How many there are, and the Unix times at which the log starts and ends and each held-out part starts."""
        time, part = F.unix_seconds("event_time"), F.col("part")
        firsts = {"first_time": F.lit(True), "held_out_from": part != schemas.TRAIN}
        firsts |= {"validation_from": part == schemas.VALIDATION, "test_from": part == schemas.TEST}
        of_user = [F.min(F.when(wanted, time)).alias(name) for name, wanted in firsts.items()]
        by_user = self._split.groupBy("user_id").agg(*of_user, F.max(time).alias("last_time"))
        users, *dates = by_user.agg(F.count("*"), *map(F.min, firsts), F.max("last_time")).collect()[0]
        return users, dict(zip([*firsts, "last_time"], dates, strict=True))

    @cached_property
    def _log(self) -> DataFrame:
        return typed(self._tables.read("events", self._events_version))

    @cached_property
    def _log_size(self) -> int:
        return self._log.count()

    @cached_property
    def _positives(self) -> DataFrame:
        backfilled = any(step.result.get("backfill") for step in EVENTS.deliveries(self._context.lake).values())
        columns = ["user_id", "item_id", *filters.ORDER, *(["source_name"] if self._kind == "files" else [])]
        events = in_name_order(self._log) if backfilled else self._log
        return filters.positives(events, self._config.filter).select(columns)

    @cached_property
    def _bots(self) -> DataFrame | None:
        if self._log_size <= self._config.filter.max_user_events:
            return None
        found = filters.bots(self._positives, self._config.filter)
        return None if found.isEmpty() else found

    @cached_property
    def _people(self) -> DataFrame:
        if self._bots is None:
            return self._positives
        return self._positives.join(F.broadcast(self._bots), "user_id", "left_anti")

    @cached_property
    def _singles(self) -> DataFrame:
        return filters.apply_repeat_policy(self._people, self._config.filter)

    @cached_property
    def _split(self) -> DataFrame:
        events, settings = filters.k_core(self._singles, self._config.filter), self._config.split
        if settings.hold_out or self._kind == "files":  # whose order follows from the parts
            events = SPLITS[self._kind](events, settings)
        return events if settings.hold_out else events.withColumn("part", F.lit(schemas.TRAIN))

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
            keys = ", ".join(f"filter.{key}" for key in self._config.filter.model_dump(exclude_defaults=True))
            raise InputError(
                f"the filters leave none of the {sum(dropped.values()):,} events ({why}); "
                f"check {keys or 'input.label and filter.max_user_events'}{self._types()}"
            )
        if not sizes["train"]:
            raise InputError(f"the {self._kind} split leaves nothing to train on; check the split settings")
        if self._kind == "files" and self._config.split.hold_out and not sizes["test"]:
            raise InputError(f"no file with events matches split.test_files ({self._config.split.test_files})")
        return sizes | {"events": sum(sizes.values())}

    def _left_out(self, events: int) -> Record:
        """How many events each filter took, if this many are left."""
        positives = self._people.count()
        bots = 0 if self._bots is None else self._bots.agg(F.sum("count")).collect()[0][0]
        if self._config.filter.repeats == "keep":  # then the figure is only shown, and hashes are far cheaper to count
            singles, pairs = positives, self._people.select(F.xxhash64("user_id", "item_id")).distinct().count()
        else:
            singles = pairs = self._singles.count()
        dropped = {"not_positive": self._log_size - positives - bots, "repeats": positives - singles}
        dropped |= {"too_few": singles - events, "of_bots": bots}
        return {"repeats": positives - pairs, "dropped": dropped}

    def _types(self) -> str:
        """What the user could have meant by filter.event_types."""
        if not self._config.filter.event_types:
            return ""
        found = [row[0] for row in self._log.select("event_type").dropna().distinct().take(20)]
        return f"; the types are {', '.join(sorted(found))}" if found else "; no event has a type: see input.event_type"
