"""A run's pinned inputs, as any process reads them from the lake."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from tailwise.jobs.config import Config
from tailwise.jobs.lake import Lake
from tailwise.recmodels.data.dataset import FINAL, Part, Popularity, Shard, cold_last
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, offsets_of

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.cases import Protocol

_COUNTS = ("count", "validation_count", "test_count")


@dataclass(frozen=True)
class RunInputs:
    """Items are numbered for the run: those that its model knows come first, and the cold ones after them."""

    lake: Lake
    config: Config
    run_id: str
    dataset_id: str
    versions: dict[str, int]
    shards: int
    user_rows: int
    starts_from: str | None = None
    """The run whose weights a warm start takes."""
    final: bool = False
    """Whether these are the inputs of the run's final fit, for which every event is a training event."""

    @property
    def folder(self) -> Path:
        """Of the model."""
        return self.model_folder(self.run_id)

    def model_folder(self, run_id: str) -> Path:
        """Of a run's model at the same stage: as evaluated, or as finally fitted."""
        return self.lake.model(run_id) / FINAL if self.final else self.lake.model(run_id)

    def items(self, table: str) -> pa.Table:
        """``item_popularity`` or ``propensities``, in the order of the run's item numbers."""
        return self._stored(table).take(self.order())

    def known_items(self) -> pa.Table:
        """The rows of ``item_popularity`` for the items that the model knows."""
        items = self.items("item_popularity")
        return items if self._knows_all else items.filter(pc.field("count") > 0)

    def order(self) -> Ints:
        """The dataset's index of each of the run's items."""
        counts = self._stored("item_popularity")["count"].to_numpy()
        return np.arange(len(counts)) if self._knows_all else cold_last(counts)

    def popularity(self) -> Popularity:
        known = self.known_items()
        columns = self.items("propensities")[: len(known)].append_column("count", known["count"])
        found = Popularity(**{field.name: columns[field.name].to_numpy().astype(float) for field in fields(Popularity)})
        return found.grown(_total(known, Part.TEST)) if self.final else found

    def protocol(self, part: Part) -> "Protocol":
        from tailwise.recmodels.evaluation.cases import Protocol

        items = self.items("item_popularity")
        cold = 0 if self._knows_all else int((items["count"].to_numpy() == 0).sum())
        return Protocol(part, self.config.evaluate, self.config.exclude_seen, _total(items, part), cold)

    @property
    def _knows_all(self) -> bool:
        return self.final or self.config.train.catalogue == "all"

    def _stored(self, table: str) -> pa.Table:
        return self.lake.read(table, self.versions[table], dataset_id=self.dataset_id).sort_by("item_index")


def checkpoints_of(run: RunInputs, alone: bool) -> Path:
    """The folder of a training's checkpoints, whose name starts with the run's id."""
    return run.lake.checkpoints / "-".join([run.run_id, *([FINAL] if run.final else []), *(["alone"] if alone else [])])


def _total(items: pa.Table, last: Part) -> Floats:
    """Each item's events in the parts up to this one."""
    return np.asarray(np.sum([items[name].to_numpy() for name in _COUNTS[: last + 1]], axis=0, dtype=float))


class Lists(NamedTuple):
    """The item ids of ``recommend.allow`` and ``recommend.block``."""

    allow: tuple[str, ...] | None
    block: tuple[str, ...] | None


class LakeShards(Sequence[Shard]):
    """Reads a shard when it is asked for, and keeps the last few."""

    def __init__(self, run: RunInputs) -> None:
        self._run, self._numbers = run, np.argsort(run.order())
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
        shard = Shard(_ints(rows["user_index"]), items, _ints(pc.list_flatten(rows["parts"])), times)
        if self._run.final:
            shard = replace(shard, parts=np.full_like(shard.parts, Part.TRAIN))
        return shard.renumbered(self._numbers), rows["user_id"]


def _ints(column: pa.ChunkedArray) -> Ints:
    return np.asarray(column.to_numpy(), dtype=np.int64)
