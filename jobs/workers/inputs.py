"""A run's pinned inputs, as any process reads them from the lake."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from tailwise.jobs.config import Config
from tailwise.jobs.lake import Lake
from tailwise.recmodels.data.dataset import Part, Popularity, Shard
from tailwise.recmodels.data.ragged import Ints, Ragged, offsets_of

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.cases import Protocol


@dataclass(frozen=True)
class RunInputs:
    lake: Lake
    config: Config
    run_id: str
    dataset_id: str
    versions: dict[str, int]
    shards: int
    user_rows: int
    starts_from: str | None = None
    """The run whose weights a warm start takes."""

    def items(self, table: str) -> pa.Table:
        """``item_popularity`` or ``propensities``, in the order of the item indices."""
        return self.lake.read(table, self.versions[table], dataset_id=self.dataset_id).sort_by("item_index")

    def popularity(self) -> Popularity:
        columns = self.items("propensities").append_column("count", self.items("item_popularity")["count"])
        return Popularity(**{field.name: columns[field.name].to_numpy().astype(float) for field in fields(Popularity)})

    def protocol(self, part: Part) -> "Protocol":
        from tailwise.recmodels.evaluation.cases import Protocol

        items = self.items("item_popularity")
        counts = [items[name].to_numpy() for name in ("count", "validation_count", "test_count")[: part + 1]]
        return Protocol(part, self.config.evaluate, self.config.exclude_seen, np.sum(counts, axis=0, dtype=float))


class Lists(NamedTuple):
    """The item ids of ``recommend.allow`` and ``recommend.block``."""

    allow: tuple[str, ...] | None
    block: tuple[str, ...] | None


class LakeShards(Sequence[Shard]):
    """Reads a shard when it is asked for, and keeps the last few."""

    def __init__(self, run: RunInputs) -> None:
        self._run = run
        self._files = run.lake.files("sequences", run.versions["sequences"])
        self._cached = lru_cache(run.config.train.shuffle_shards)(lambda index: self.with_ids(index)[0])

    def __len__(self) -> int:
        return self._run.shards

    def __getitem__(self, index: Any) -> Any:
        return self._cached(range(len(self))[index])

    def with_ids(self, index: int) -> tuple[Shard, pa.ChunkedArray]:
        wanted = (ds.field("dataset_id") == self._run.dataset_id) & (ds.field("shard") == index)
        rows = self._files.to_table(["user_id", "user_index", "items", "parts", "times"], wanted).sort_by("user_index")
        items = Ragged(_ints(pc.list_flatten(rows["items"])), offsets_of(_ints(pc.list_value_length(rows["items"]))))
        times = None if rows["times"].null_count else _ints(pc.list_flatten(rows["times"]).cast(pa.int64())) // 10**6
        return Shard(_ints(rows["user_index"]), items, _ints(pc.list_flatten(rows["parts"])), times), rows["user_id"]


def _ints(column: pa.ChunkedArray) -> Ints:
    return np.asarray(column.to_numpy(), dtype=np.int64)
