"""Extending the last like dataset by the events since, where that gives the rows that a rebuild would."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame

from tailwise.jobs.context import Context
from tailwise.jobs.lake import predicate
from tailwise.jobs.lake.datasets import datasets
from tailwise.pipelines import extending, schemas, statistics
from tailwise.pipelines.materializing import hold, materialize
from tailwise.pipelines.popularity import part_counts, renumbered
from tailwise.pipelines.sequences import dealt, disliked_by_user, joined


class Extended(NamedTuple):
    """What the sequences that were written say of their dataset."""

    earlier_id: str
    popularity: DataFrame
    users: int
    pairs: int
    dates: dict[str, int | None]


@dataclass(frozen=True)
class Extension:
    """An earlier dataset with the events that have come since, from which the new dataset is made."""

    context: Context
    earlier_id: str
    sequences: DataFrame
    """Those of the earlier dataset that stand."""
    events: DataFrame
    """The positives that they lack."""
    buckets: DataFrame
    """How many events each bucket of users has in both."""

    @classmethod
    def find(cls, context: Context, view: str, log: DataFrame, positives: DataFrame) -> "Extension | None":
        """Find the latest dataset with this view of the events, if the log still has all of its own."""
        sharded = context.lake.steps("shards")
        results = (result for key, result in datasets(context.lake).items() if key in sharded)
        alike = [(basis["positions"], each) for each in results if (basis := each["basis"]) and basis["view"] == view]
        if not alike:
            return None
        positions, earlier = max(alike, key=lambda pair: (pair[0], pair[1]["version"]))
        if earlier["dropped"]["of_bots"]:
            return None
        new = log.where(f"position >= {positions:d}")
        if log.count() - new.count() != earlier["events"] + sum(earlier["dropped"].values()):
            return None
        sequences = context.tables().read("sequences").where(predicate(dataset_id=earlier["dataset_id"]))
        late = extending.out_of_turn(new, earlier["last_time"])
        sequences, events = extending.divided(sequences, positives, late, earlier["last_time"])
        events = materialize(events)
        return cls(context, earlier["dataset_id"], sequences, events, extending.buckets_of(sequences, events))

    @property
    def may_have_bots(self) -> bool:
        return not self.buckets.where(f"events > {self.context.config.filter.max_user_events:d}").isEmpty()

    def write(
        self, dataset_id: str, kind: str | None, starts: Sequence[float | None], dislikes: DataFrame | None
    ) -> Extended:
        """Write the sequences under a kind of split, and count them."""
        tables, config, events, buckets = self.context.tables(), self.context.config, self.events, self.buckets
        known = tables.read("item_popularity").where(predicate(dataset_id=self.earlier_id))
        items = renumbered(known.select("item_id").union(events.select("item_id")).distinct(), tables.read("items"))
        items = materialize(items.select("item_id", "item_index"))
        shards = dealt(buckets, config.shards.events_each(statistics.totals(buckets, "events")[1]))
        earlier, parts = extending.renumbered(self.sequences, known, items), extending.parts_of(kind, starts)
        rows = extending.extended(earlier, events, items, tables.read("users"), shards, parts)
        rows = joined(rows) if dislikes is None else joined(rows, disliked_by_user(dislikes, items))
        version = tables.replace("sequences", rows, "dataset_id", dataset_id, "shard")

        written = tables.read("sequences", version).where(predicate(dataset_id=dataset_id))
        users, pairs = extending.users_and_pairs(written)
        counts = part_counts(extending.with_parts(written, "items"), "item_index").join(items, "item_index", "inner")
        counts = hold(schemas.conform(counts, schemas.ITEM_POPULARITY))
        dates = statistics.dates(extending.with_parts(written, "times"))
        return Extended(self.earlier_id, counts, users, pairs, dates)
