"""The Spark half of the popularity, propensities and shards jobs."""

from datetime import date, timedelta
from functools import cache, cached_property
from typing import cast

from pyspark.sql import DataFrame

from tailwise.jobs.context import Context
from tailwise.jobs.lake import ids, predicate
from tailwise.jobs.lake.datasets import Basis, PopularityResult, PropensitiesResult, ShardsResult, datasets
from tailwise.jobs.lake.deliveries import EVENTS, IMPRESSIONS, Delivery
from tailwise.jobs.preparation import daily_counts
from tailwise.jobs.preparation.extension_spark import Extended, Extension
from tailwise.jobs.preparation.traffic_spark import TrafficRows, drawn_reactions, has_reactions, skipped_pairs
from tailwise.pipelines import filters, reactions, statistics
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.events import in_name_order
from tailwise.pipelines.materializing import hold, materialize
from tailwise.pipelines.popularity import item_popularity, propensities, recounted
from tailwise.pipelines.sequences import disliked_by_user, sequences
from tailwise.pipelines.settings import FilterSettings
from tailwise.pipelines.splits import SPLITS, all_training, at_times, later, time_cuts
from tailwise.recmodels.data.groups import gini

_SPLIT_BY = {"files": ["source_name"], "later": ["ingest_id"]}
_OF_DISLIKES = ("label", "weight", "rating", "event_type")


class DatasetRows:
    """Filters and splits the events once, and writes a dataset's three tables from them."""

    def __init__(self, context: Context, dataset_id: str, events_version: int) -> None:
        self._config, self._id, self._events_version = context.config, dataset_id, events_version
        self._context, timed = context, EVENTS.timed(context.lake)
        self._kind = self._config.split.kind_for(timed, EVENTS.one_instant(context.lake))
        if self._config.popularity.by_age and self._kind != "time":
            raise InputError(f"with the {self._kind} split, recent days hold test events; use split.kind=time")
        self._tables = context.tables()
        self._extended: Extended | None = None
        self._no_bots = bool(counted := self._counted) and not counted["dropped"]["of_bots"]
        """Whether that is known without a pass over the events."""
        self._distinct = cache(statistics.distinct)

    def write_popularity(self) -> PopularityResult:
        self._extended = self._extend()
        sizes = self._sizes
        version = self._tables.replace("item_popularity", self._popularity, "dataset_id", self._id)
        values, items = statistics.histogram(self._popularity, "count + validation_count + test_count")
        same_users = self._core if self._kind != "later" else self._split
        positions = sum(each.rows for each in EVENTS.deliveries(self._context.lake).values())
        found = PopularityResult(
            dataset_id=self._id,
            split=self._kind,
            users=self._extended.users if self._extended else self._distinct(same_users)[1],
            items=int(items.sum()),
            gini=gini(values, items),
            basis=Basis(view=self._view, positions=positions, cuts=self._cuts),
            version=version,
        )
        found.update(cast(PopularityResult, sizes | self._dates))
        found["repeats"], found["dropped"] = self._left_out(sizes["events"])
        if wanted := self._config.filter.event_types:  # a misspelt one would lose its events in silence
            found["absent_types"] = self._absent(wanted)
        if absent := self._absent(tuple(self._config.worth.by_type)):
            found["absent_worth"] = absent
        if self._traffic:
            found["at_random"] = statistics.taken_at_random(self._split)
            found["test"] -= found["at_random"]
        if self._extended:
            found["extends"] = self._extended.earlier_id
        return found

    def _absent(self, types: tuple[str, ...]) -> list[str]:
        """Find those of some event types that no event has."""
        if not types:
            return []
        there = statistics.event_types(filters.of_types(self._log, FilterSettings(event_types=types)))
        return [name for name in types if name.lower() not in there]

    def write_propensities(self) -> PropensitiesResult:
        counts = self._stored_items()
        context, exposure = self._context, daily_counts.exposed(self._context)
        if self._config.popularity.by_age:
            recent = hold(daily_counts.taken(context, self._last_training_day))
            if recent.isEmpty():
                raise InputError("no whole day of training events lies in the window; check the popularity settings")
            counts = recounted(counts, recent)
        decay = self._config.propensity.position_decay
        if exposure:
            if decay is None and self._traffic and IMPRESSIONS.has_traffic(context.lake):
                decay = self._traffic.position_decay()
            counts = daily_counts.with_exposure(context, counts, self._last_training_day, decay)
        if self._traffic:
            counts = self._traffic.with_like_effects(counts)
        rows = propensities(counts, self._config.propensity, self._config.train.catalogue == "all")
        version = self._tables.replace("propensities", rows, "dataset_id", self._id)
        found = PropensitiesResult(dataset_id=self._id, exposure=exposure, version=version)
        if exposure and decay:
            found["position_decay"] = decay
        return found

    def write_shards(self) -> ShardsResult:
        skipped = None if "extends" in self._counted else self._write_sequences()  # an extension has written them
        version = self._context.lake.table("sequences").version()
        written = self._tables.read("sequences", version).where(predicate(dataset_id=self._id))
        shards, user_rows, longest = statistics.of_sequences(written)
        found = ShardsResult(
            dataset_id=self._id, shards=shards, user_rows=user_rows, longest_training_history=longest, version=version
        )
        if self._traffic:
            found["traffic"] = self._traffic.sizes
        if skipped is not None:
            found["skipped"] = skipped
        return found

    def _write_sequences(self) -> int | None:
        """Write the sequences, and count the pairs that were shown and skipped if those are kept."""
        shard_events = self._config.shards.events_each(self._sizes["events"])
        beside, skipped = [reactions.by_user(self._traffic.usable)] if self._traffic else [], None
        if self._config.traffic.negatives:
            pairs = skipped_pairs(self._context, self._log, self._kind, self._dates["held_out_from"])
            beside.append(reactions.skipped_by_user(pairs, self._split, self._reactions, self._popularity))
            skipped = statistics.lengths(beside[-1], "skipped")
        items = self._stored_items() if self._counted else self._popularity  # Spark knows a table's size beforehand
        beside += [] if self._dislikes is None else [disliked_by_user(self._dislikes, items)]
        rows = sequences(self._split, items, self._tables.read("users"), shard_events, *beside)
        self._tables.replace("sequences", rows, "dataset_id", self._id, "shard")
        return skipped

    def _stored_items(self) -> DataFrame:
        return self._tables.read("item_popularity").where(predicate(dataset_id=self._id))

    @property
    def _counted(self) -> PopularityResult:
        """The popularity job's result, if it has run. The later jobs take from it what it has found."""
        return datasets(self._context.lake).get(self._id, {})

    @cached_property
    def _last_training_day(self) -> date | None:
        """The last whole day before any held-out event. None where the split is not by time."""
        if self._kind != "time":
            return None
        start = self._context.popularity_of(self._id)["held_out_from"]
        if start is None and self._config.split.hold_out:
            start = self._dates["held_out_from"]
        if start is not None:
            return date(1970, 1, 1) + timedelta(start // 86_400 - 1)
        counts = daily_counts.counts_of(self._context, EVENTS)
        past = counts.where("day <= current_date()")  # a wrong clock must not age all other events
        return statistics.last_day(past) or statistics.last_day(counts)

    @cached_property
    def _dates(self) -> dict[str, int | None]:
        """The Unix times at which the log starts and ends and each held-out part starts."""
        return self._extended.dates if self._extended else statistics.dates(self._split)

    @cached_property
    def _view(self) -> str | None:
        """What an earlier dataset must share for this one to extend it. None where an event can change others' rows."""
        config, rules = self._config, self._config.filter
        if rules.repeats != "keep" or max(rules.min_user_events, rules.min_item_events) > 1:
            return None
        if self._kind not in ("time", "leave_one_out") or config.traffic.negatives or has_reactions(self._context):
            return None
        # Earlier datasets of a log with types counted its dislikes as events.
        typed = ["no dislikes"] * self._reads("event_type")
        typed += ["baskets"] * self._reads("basket")
        settings = ids.chosen(config, "filter", "split", "worth")
        return ids.digest(settings, self._backfilled, self._reads("weight"), *typed)

    def _extend(self) -> Extended | None:
        """Write the sequences as an extension of earlier ones, if there are any that can be extended."""
        if self._view is None or self._id in self._context.lake.steps("shards"):
            return None
        extension = Extension.find(self._context, self._view, self._log, self._positives)
        if extension is None or (extension.may_have_bots and self._bots is not None):
            return None
        self._no_bots = True
        return extension.write(
            self._id, self._kind if self._config.split.hold_out else None, self._cuts, self._dislikes
        )

    @cached_property
    def _cuts(self) -> list[float | None]:
        """The microseconds at which the time split's validation and test start."""
        if basis := self._counted.get("basis"):
            return basis["cuts"]
        split = self._config.split
        return time_cuts(self._core, split) if self._kind == "time" and split.hold_out else []

    @cached_property
    def _deliveries(self) -> list[Delivery]:
        return list(EVENTS.standing(self._context.lake).values())

    @property
    def _backfilled(self) -> bool:
        return any(each.backfill for each in self._deliveries)

    def _reads(self, role: str) -> bool:
        return any(each.reads(role) for each in self._deliveries)

    @cached_property
    def _log(self) -> DataFrame:
        return self._tables.read("events", self._events_version)

    @cached_property
    def _log_size(self) -> int:
        return self._log.count()

    @cached_property
    def _positives(self) -> DataFrame:
        columns = ["user_id", "item_id", *filters.ORDER, *_SPLIT_BY.get(self._kind, ())]
        events = filters.positives(in_name_order(self._log) if self._backfilled else self._log, self._config.filter)
        if self._reads("weight") or self._config.worth.by_type:
            events, columns = filters.with_worth(events, self._config.worth), [*columns, "worth"]
        columns += ["list_id"] * (self._reads("list_id") and has_reactions(self._context))
        if self._reads("basket"):
            events, columns = filters.with_hashed_baskets(events), [*columns, "basket"]
        return events.select(columns)

    @cached_property
    def _dislikes(self) -> DataFrame | None:
        if all(each.roles for each in self._deliveries) and not any(map(self._reads, _OF_DISLIKES)):
            return None
        found = filters.dislikes(self._log, self._config.filter)
        return None if found.isEmpty() else found

    @cached_property
    def _bots(self) -> DataFrame | None:
        if self._no_bots or self._log_size <= self._config.filter.max_user_events:
            return None
        found = filters.bots(self._positives, self._config.filter)
        return None if found.isEmpty() else found

    @cached_property
    def _people(self) -> DataFrame:
        if self._bots is None:
            return self._positives
        return self._positives.join(self._bots.hint("broadcast"), "user_id", "left_anti")

    @cached_property
    def _singles(self) -> DataFrame:
        return filters.apply_repeat_policy(self._people, self._config.filter)

    @cached_property
    def _core(self) -> DataFrame:
        return filters.k_core(self._singles, self._config.filter)

    @cached_property
    def _split(self) -> DataFrame:
        events, settings = self._core, self._config.split
        if self._cuts:
            events = at_times(events, self._cuts)
        elif self._kind == "later":
            events = later(events, settings, self._tables.read("given_scores"))
        elif settings.hold_out or self._kind == "files":  # whose order follows from the parts
            events = SPLITS[self._kind](events, settings)
        if self._reactions is not None:
            return materialize(reactions.held_out(events, self._reactions))
        return events if settings.hold_out else all_training(events)

    @cached_property
    def _reactions(self) -> DataFrame | None:
        return drawn_reactions(self._context, self._people) if has_reactions(self._context) else None

    @cached_property
    def _traffic(self) -> TrafficRows | None:
        return None if self._reactions is None else TrafficRows(self._reactions, self._split, self._popularity)

    @cached_property
    def _popularity(self) -> DataFrame:
        if self._extended:
            return self._extended.popularity
        if self._counted:
            return self._stored_items()
        return hold(item_popularity(self._split, self._tables.read("items")))

    @cached_property
    def _sizes(self) -> dict[str, int]:
        """The events in each part. A dataset that cannot be trained on is refused here."""
        columns = {"train": "count", "validation": "validation_count", "test": "test_count"}
        sizes = dict(zip(columns, statistics.totals(self._popularity, *columns.values())[1:], strict=True))
        if not any(sizes.values()):
            dropped = self._left_out(0)[1]
            why = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in dropped.items() if count)
            keys = ", ".join(f"filter.{key}" for key in self._config.filter.model_dump(exclude_defaults=True))
            raise InputError(
                f"the filters leave none of the {sum(dropped.values()):,} events ({why}); "
                f"check {keys or 'input.label and filter.max_user_events'}{self._types()}"
            )
        if not sizes["train"]:
            raise InputError(f"the {self._kind} split leaves nothing to train on; check the split settings")
        if self._kind == "files" and self._config.split.hold_out and not sizes["test"] and self._reactions is None:
            raise InputError(f"no file with events matches split.test_files ({self._config.split.test_files})")
        return sizes | {"events": sum(sizes.values())}

    def _left_out(self, events: int) -> tuple[int, dict[str, int]]:
        """Count the repeats, and the events that each filter took, if this many are left."""
        bots = 0 if self._bots is None else statistics.totals(self._bots, "count")[1]
        if self._extended:
            positives, singles, pairs = events, events, self._extended.pairs
        elif self._config.filter.repeats == "keep":  # then the pairs are only shown, so their hashes will do
            positives, _, pairs = self._distinct(self._people)
            singles = positives
        else:
            positives, singles = self._people.count(), self._singles.count()
            pairs = singles
        dropped = {"not_positive": self._log_size - positives - bots, "repeats": positives - singles}
        dropped |= {"too_few": singles - events, "of_bots": bots}
        return positives - pairs, dropped

    def _types(self) -> str:
        """Say what the user could have meant by filter.event_types."""
        if not self._config.filter.event_types:
            return ""
        found = [row[0] for row in self._log.select("event_type").dropna().distinct().take(20)]
        return f"; the types are {', '.join(sorted(found))}" if found else "; no event has a type: see input.event_type"
