"""A lake's users, in the parts for which workers make lists. Histories may be of another dataset than the model's.

The parts are the dataset's shards, and after them the newcomers: users who are known, but have no events in it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.jobs.context import Context
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.engines.worker_cache import cached
from tailwise.jobs.lake.inputs import LakeShards, RunInputs
from tailwise.jobs.serving.policies import staged
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.bulk import BulkRequest, UserPart
from tailwise.recmodels.compute.devices import available, release_memory, use_threads
from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.dataset import FRESH, Part, Shard
from tailwise.recmodels.data.dislikes import standing
from tailwise.recmodels.data.query import Query
from tailwise.recmodels.data.ragged import Bools, Ints
from tailwise.recmodels.evaluation.cases import HeldOut
from tailwise.recmodels.index.index import Index
from tailwise.recmodels.models.store import load_users
from tailwise.recmodels.placements.sales import Sales, load_sales
from tailwise.recmodels.policy.allocation import Pool
from tailwise.recmodels.policy.policy import Policy, load_policy
from tailwise.recmodels.ranking.remembering import remembering
from tailwise.recmodels.recommender import Recommender

T = TypeVar("T")

_NEWCOMERS = 20_000
"""In one part."""


@dataclass(frozen=True)
class Listing:
    """Which lists are made: of a model, under the policy that is staged in a folder, which all workers can read."""

    model_id: str
    request: BulkRequest
    folder: Path
    knob: float | None = None
    """In place of the model's own."""
    before: Part | None = None
    """With a held-out part, the users' histories end where it begins."""

    @property
    def index_file(self) -> Path:
        return self.folder / f"index-{self.before}"


@dataclass(frozen=True)
class LakeUsers:
    """All users of a dataset, on whose parts the workers run."""

    engines: Engines
    data: RunInputs
    listing: Listing
    parts: int

    def each(self, work: Callable[..., T], *arguments: Any, only: int | range | None = None) -> Iterator[T]:
        some = range(self.parts) if only is None else range(only, only + 1) if isinstance(only, int) else only
        return self.engines.map_shards(_on_part, self.data, self.listing, some.start, work, *arguments, count=len(some))

    def before(self, part: Part) -> "LakeUsers":
        return replace(self, listing=replace(self.listing, before=part))

    def each_shard(self, work: Callable[..., T], *arguments: Any) -> Iterator[T]:
        """Do as ``each``, without the parts of newcomers."""
        return replace(self, parts=self.data.shards).each(work, *arguments)


@contextmanager
def lake_users(
    context: Context, data: RunInputs, model_id: str, policy: Policy, request: BulkRequest, knob: float | None = None
) -> Iterator[LakeUsers]:
    """Stage a policy and the newcomers: users with attributes and no event, or with scores and no history."""
    users = policy.users.ids
    if len(users):
        users = users.filter(indices_in(users, data.lake.read("users")["user_id"]) < 0)
    if data.config.model.backbone == "given":
        scored = load_users(data.lake.model(model_id))["user_id"].combine_chunks()
        users = pa.concat_arrays(
            [users, scored.filter(indices_in(scored, data.user_numbers()["user_id"]) < 0)]
        ).unique()
    with staged(context.lake, policy) as folder:
        starts = range(0, len(users), _NEWCOMERS)
        for index, start in enumerate(starts, start=data.shards):
            pq.write_table(pa.table({"user_id": users[start : start + _NEWCOMERS]}), sink := pa.BufferOutputStream())
            write_whole(folder / f"newcomers-{index}.parquet", sink.getvalue().to_pybytes())
        yield LakeUsers(context.engines, data, Listing(model_id, request, folder, knob), data.shards + len(starts))


class LakePart(UserPart):
    """One part, in a worker. What it keeps lies in files, so that any worker can go on with it."""

    def __init__(self, data: RunInputs, listing: Listing, index: int) -> None:
        self.data = data if listing.before is None else data.before(listing.before)
        self.listing, self.index, self.request = listing, index, listing.request

    def before(self, part: Part) -> "LakePart":
        """Give the same users, with their histories and their model as those stood before a held-out part."""
        other = LakePart(self.data, replace(self.listing, before=part), self.index)
        if other.data.fresh == self.data.fresh and "shard" in vars(self):
            other.shard = self.shard
        return other

    @cached_property
    def loaded(self) -> "Loaded":
        return cached(_LoadedFresh if self.data.fresh else Loaded, self.data, replace(self.listing, before=None))

    @property
    def held_out(self) -> HeldOut:
        """The part before which the histories end."""
        assert self.listing.before is not None
        return self.loaded.held_out[self.listing.before]

    @cached_property
    def recommender(self) -> Recommender:
        file = self._file("index")
        indexed = self.request.recall < 1 and file.exists()
        return self.loaded.recommender.within(cached(_index, file) if indexed else None)

    @cached_property
    def shard(self) -> tuple[Shard, pa.Array]:
        """The part's events, and its users' ids."""
        shard, user_ids = self.loaded.shards.with_ids(self.index)
        return shard, user_ids.combine_chunks()

    @cached_property
    def query(self) -> Query:
        if self.index < self.data.shards:
            shard, user_ids = self.shard
            if self.listing.before is None:
                events, disliked = shard.events, shard.disliked and standing(shard.disliked, shard.events)
            else:
                events, disliked = self.held_out.histories(shard), self.held_out.dislikes(shard)
            users = self.recommender.query(user_ids, events, self.loaded.numbers, disliked)
        else:
            file = self.listing.folder / f"newcomers-{self.index}.parquet"
            users = self.recommender.query(
                pq.read_table(pa.BufferReader(file.read_bytes()))["user_id"].combine_chunks()
            )
        seed = int(self.listing.model_id, 16), int(self.data.dataset_id, 16), self.index
        return self.request.asked(users, self.recommender, seed)

    @property
    def own_items(self) -> Ints:
        """As large a share of the items as a shard has of the users. The parts of newcomers have none."""
        shares = np.array_split(np.arange(len(self.recommender.catalogue)), self.data.shards)
        return shares[self.index] if self.index < len(shares) else np.arange(0)

    def keep(self, **state: Index | Pool | Bools) -> None:
        for name, value in state.items():
            write_whole(self._file(name), value.tobytes() if isinstance(value, np.ndarray) else value.to_bytes())

    def allocated(self) -> tuple[Pool, Bools]:
        return Pool.from_bytes(self._file("pool").read_bytes()), np.frombuffer(self._file("chosen").read_bytes(), bool)

    def _file(self, name: str) -> Path:
        own = self.listing.folder / f"{name}-{self.listing.before}-{self.index}"
        return self.listing.index_file if name == "index" else own


class Loaded:
    """What a worker process keeps from one part to the next."""

    def __init__(self, data: RunInputs, listing: Listing) -> None:
        settings = available(data.config.train.device), data.config.recommend.fallback, data.final
        folder = data.lake.model(listing.model_id)
        folder = folder / FRESH if data.fresh and (folder / FRESH / "model.json").exists() else folder
        sales = partial(_sales, listing.folder, data.lake.model(listing.model_id))
        recommender = Recommender(folder, *settings, policy=load_policy(listing.folder), sales=sales)
        self.recommender = recommender if listing.knob is None else recommender.at(listing.knob)
        self.numbers = recommender.catalogue.numbers(data.items("item_popularity")["item_id"])
        """Of each of the dataset's items in the recommender's catalogue, or -1."""
        self._data, self.shards = data, LakeShards(data)

    @cached_property
    def held_out(self) -> dict[Part, HeldOut]:
        return {part: self._data.protocol(part) for part in (Part.VALIDATION, Part.TEST)}


class _LoadedFresh(Loaded):
    """The same for the fit that test measures. A process keeps one of each."""


def _sales(*folders: Path) -> Sales:
    """Read the sales that are staged with the policy, or else those that the model has already."""
    found = next(filter(None, map(load_sales, folders)))
    release_memory(len(found.item_ids))
    return found


def _index(file: Path) -> Index:
    return Index.from_bytes(file.read_bytes())


def _on_part(data: RunInputs, index: int, listing: Listing, first: int, work: Callable[..., T], *arguments: Any) -> T:
    use_threads(1)
    with remembering():
        return work(LakePart(data, listing, first + index), *arguments)
