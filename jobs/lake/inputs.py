"""A run's pinned inputs, as any process reads them from the lake."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from tailwise.jobs.config import Config
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.attributes import Role, attributes
from tailwise.jobs.lake.datasets import TrafficSizes, datasets
from tailwise.jobs.lake.run_data import RunData
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.schemas import SEQUENCES
from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.data.dataset import FINAL, FRESH, Part, Shard
from tailwise.recmodels.data.ragged import Ints, Ragged, offsets_of
from tailwise.recmodels.data.reactions import Reactions

_SCORED_USERS = 1 << 15
_COLUMNS = tuple(name for name in SEQUENCES if name != "shard")


@dataclass(frozen=True)
class RunInputs(RunData):
    """A run, with the versions of the tables that it reads."""

    lake: LakeStore
    config: Config
    run_id: str
    dataset_id: str
    versions: dict[str, int]
    shards: int
    user_rows: int
    starts_from: str | None = None
    """The run whose weights a warm start takes."""
    final: bool = False
    traffic: TrafficSizes | None = field(default=None, hash=False)
    fresh: bool = False
    starts: Mapping[Part, int] = field(default_factory=dict, hash=False)

    @property
    def folder(self) -> Path:
        """The folder of the run's model."""
        return self.model_folder(self.run_id)

    def model_folder(self, run_id: str) -> Path:
        """Give the folder of a run's model at the same stage: as evaluated, or as fitted again."""
        return self.lake.model(run_id) / self.stage if self.stage else self.lake.model(run_id)

    @property
    def stage(self) -> str:
        """The name of a later fit's folder within the model's."""
        return FINAL if self.final else FRESH if self.fresh else ""

    @property
    def start_folder(self) -> Path | None:
        """The model whose weights a warm start takes. Under a replay, a final fit goes on from the last final fit."""
        if not self.starts_from:
            return None
        folder = self.lake.model(self.starts_from)
        goes_on = self.final and self.config.train.replay is not None and (folder / FINAL / "model.json").exists()
        return folder / FINAL if goes_on else folder

    def recent_from(self) -> int | None:
        if self.config.train.replay is None or (folder := self.start_folder) is None:
            return None
        known = datasets(self.lake)
        dataset = known[json.loads((folder / "model.json").read_text())["dataset_id"]]
        ahead = dataset["last_time"] == known[self.dataset_id]["last_time"]  # as by a wrong clock, which hides all news
        held_out = None if folder.name == FINAL and not ahead else dataset["held_out_from"]
        return dataset["last_time"] if held_out is None else held_out

    def open_shards(self) -> "LakeShards":
        return LakeShards(self)

    def attributes(self, role: Role) -> Attributes:
        return attributes(self.lake, role)

    def user_numbers(self) -> pa.Table:
        wanted = ds.field("dataset_id") == self.dataset_id
        return self.lake.files("sequences", self.versions["sequences"]).to_table(["user_id", "user_index"], wanted)

    def given_scores(self) -> Iterable[pa.RecordBatch]:
        files = self.lake.files("given_scores")
        if files.head(1, columns=["scores_id"])["scores_id"].to_pylist() != [self.config.model.given.scores]:
            raise InputError("the lake holds newer scores than this run's; run `tailwise rerank` again")
        for file in sorted(files.get_fragments(), key=lambda file: file.path):
            yield from file.to_batches(files.schema, batch_size=_SCORED_USERS, batch_readahead=1)

    def stored_items(self, table: str) -> pa.Table:
        return self.lake.read(table, self.versions[table], dataset_id=self.dataset_id).sort_by("item_index")


def checkpoints_of(run: RunInputs, alone: bool) -> Path:
    """Give the folder of a training's checkpoints, whose name starts with the run's id."""
    return run.lake.checkpoints / "-".join(filter(None, (run.run_id, run.stage, "alone" * alone)))


class IdLists(NamedTuple):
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

    def sample(self, events: int) -> Ragged:
        """Give the events of as many shards as it takes to have so many. Shards hold users by a hash, so at random."""
        parts: list[Ragged] = []
        for shard in self:
            parts.append(shard.events)
            if sum(len(part.values) for part in parts) >= events:
                break
        return Ragged.concat(parts)

    def with_ids(self, index: int) -> tuple[Shard, pa.ChunkedArray]:
        wanted = (ds.field("dataset_id") == self._run.dataset_id) & (ds.field("shard") == index)
        rows = self._files.to_table([name for name in _COLUMNS if name in self._files.schema.names], wanted)
        rows = rows.sort_by("user_index")
        times = None if rows["times"].null_count else _ints(pc.list_flatten(rows["times"]).cast(pa.int64())) // 10**6
        shard = Shard(_ints(rows["user_index"]), _ragged(rows["items"]), _ints(pc.list_flatten(rows["parts"])), times)
        if _has(rows, "shown"):
            liked, propensities = (
                pc.list_flatten(rows[name]).to_numpy().astype(float) for name in ("liked", "propensities")
            )
            folds = _ints(pc.list_flatten(rows["folds"]))
            shard = replace(shard, reactions=Reactions(_ragged(rows["shown"]), liked, propensities, folds))
        if _has(rows, "skipped"):
            shard = replace(shard, skipped=_ragged(rows["skipped"]))
        if _has(rows, "worth"):
            shard = replace(shard, worth=pc.list_flatten(rows["worth"]).to_numpy().astype(float))
        if _has(rows, "baskets"):
            shard = replace(shard, baskets=_ints(pc.list_flatten(rows["baskets"])))
        if _has(rows, "disliked"):
            disliked, moments = _ragged(rows["disliked"]), pc.list_flatten(rows["disliked_times"]).cast(pa.int64())
            timed = times is not None and len(moments) == len(disliked.values)
            shard = replace(shard, disliked=replace(disliked, times=_ints(moments) // 10**6 if timed else None))
        return self._run.numbered(shard, self._numbers), rows["user_id"]


def _has(rows: pa.Table, column: str) -> bool:
    return column in rows.column_names and not rows[column].null_count


def _ragged(column: pa.ChunkedArray) -> Ragged:
    return Ragged(_ints(pc.list_flatten(column)), offsets_of(_ints(pc.list_value_length(column))))


def _ints(column: pa.ChunkedArray) -> Ints:
    return np.asarray(column.to_numpy(), dtype=np.int64)
