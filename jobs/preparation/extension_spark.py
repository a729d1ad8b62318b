"""Extending the last like dataset by the events since, where that gives the rows that a rebuild would."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame

from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record, predicate
from tailwise.pipelines import extending, schemas, statistics
from tailwise.pipelines.materializing import materialize
from tailwise.pipelines.popularity import part_counts, renumbered
from tailwise.pipelines.sequences import dealt


class Extended(NamedTuple):
    """What the sequences that were written say of their dataset."""

    earlier_id: str
    popularity: DataFrame
    users: int
    pairs: int
    dates: dict[str, int | None]


@dataclass(frozen=True)
class Extension:
    context: Context
    earlier: Record
    """The earlier dataset's result of the popularity job."""
    log: DataFrame

    @classmethod
    def find(cls, context: Context, view: str, log: DataFrame) -> "Extension | None":
        """Find the latest dataset with this view of the events, if the log still has all of its own."""
        sharded = context.lake.steps("shards")
        results = (step.result for key, step in context.lake.steps("popularity").items() if key in sharded)
        alike = [result for result in results if result.get("basis", {}).get("view") == view]
        earlier = max(alike, key=lambda result: (result["basis"]["positions"], result["version"]), default=None)
        if earlier is None or earlier["dropped"]["of_bots"]:
            return None
        still_there = log.where(f"position < {earlier['basis']['positions']:d}").count()
        return (
            cls(context, earlier, log) if still_there == earlier["events"] + sum(earlier["dropped"].values()) else None
        )

    def write(
        self, dataset_id: str, positives: DataFrame, kind: str | None, starts: Sequence[float | None]
    ) -> Extended:
        """Write the sequences under a kind of split, and count them."""
        tables, config, last_time = self.context.tables(), self.context.config, self.earlier["last_time"]
        earlier, known = (
            tables.read(name).where(predicate(dataset_id=self.earlier["dataset_id"]))
            for name in ("sequences", "item_popularity")
        )
        late = extending.out_of_turn(self.log.where(f"position >= {self.earlier['basis']['positions']:d}"), last_time)
        earlier, events = extending.divided(earlier, positives, late, last_time)
        events = materialize(events)
        items = renumbered(known.select("item_id").union(events.select("item_id")).distinct(), tables.read("items"))
        items = materialize(items.select("item_id", "item_index"))
        buckets = extending.buckets_of(earlier, events)
        shards = dealt(buckets, config.shards.events_each(statistics.totals(buckets, "events")[1]))
        earlier, parts = extending.renumbered(earlier, known, items), extending.parts_of(kind, starts)
        rows = extending.extended(earlier, events, items, tables.read("users"), shards, parts)
        version = tables.replace("sequences", rows, "dataset_id", dataset_id, "shard")

        written = tables.read("sequences", version).where(predicate(dataset_id=dataset_id))
        users, pairs = extending.users_and_pairs(written)
        counts = part_counts(extending.with_parts(written, "items"), "item_index").join(items, "item_index", "inner")
        counts, dates = (
            schemas.conform(counts, schemas.ITEM_POPULARITY),
            statistics.dates(extending.with_parts(written, "times")),
        )
        return Extended(self.earlier["dataset_id"], counts.localCheckpoint(), users, pairs, dates)
