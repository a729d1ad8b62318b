"""Serving from a stored model, a part of the users at a time. Histories may be of another dataset than its own.

The parts are the dataset's shards, and after them the newcomers: users who are known, but have no events in it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailwise.jobs.engines.worker_cache import cached
from tailwise.jobs.lake.inputs import IdLists, LakeShards, RunInputs
from tailwise.jobs.lake.parts import Written, write_part
from tailwise.pipelines.storage import listing
from tailwise.recmodels.compute.devices import available, use_threads
from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, offsets_of
from tailwise.recmodels.policy.diversity import diversities
from tailwise.recmodels.policy.exploration import explore
from tailwise.recmodels.policy.exposure import position_weights
from tailwise.recmodels.policy.lister import Ask, Lister
from tailwise.recmodels.policy.policy import Policy, load_policy
from tailwise.recmodels.policy.rerankers.xquad import XQuAD
from tailwise.recmodels.policy.scorer import Askers
from tailwise.recmodels.ranking.index.index import Index, Search
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.sources.lookalikes import taken_by_token

_ITEMS_AT_ONCE = 256


@dataclass(frozen=True)
class Listed:
    """A part's file of ``recommendations``, and sums over its rows."""

    files: list[Written]
    items: Ints
    """Those that are listed."""
    exposure: Ints
    weighted: Floats
    """Each one's places, weighted by their positions."""
    listable: int
    diversities: Floats
    counts: dict[str, int]
    """Of ``users``, ``rows``, ``explored`` rows, and users whose list is ``short`` or empty."""


class Served:
    """What a worker process keeps from one part to the next. ``staged`` is the folder of a policy."""

    def __init__(self, data: RunInputs, model_id: str, lists: IdLists, staged: Path | None = None) -> None:
        self.shards, self._data, self._staged = LakeShards(data), data, staged
        self.recommender = Recommender(data.lake.model(model_id), available(data.config.train.device), final=data.final)
        self.serving, self.stored = self.recommender.serving, self.recommender.stored
        policy = Policy(allow=lists.allow, block=lists.block) if staged is None else load_policy(staged)
        self.lister = Lister(self.stored, self.recommender.ranker, policy)
        self._to_listable = indices_in(data.items("item_popularity")["item_id"], self.lister.item_ids)
        self.to_model = np.where(self._to_listable < len(self.stored.item_ids), self._to_listable, -1)
        self.barred = self.lister.barred(self.lister.marked(policy.blocked))

    def known(self, histories: Ragged) -> Ragged:
        """Put histories into the model's indices, without the items that it does not know."""
        items = self.to_model[histories.values]
        return replace(histories, values=items).keep(items >= 0)

    def listable(self, histories: Ragged) -> Ragged:
        """Likewise, but keep the new items."""
        items = self._to_listable[histories.values]
        return replace(histories, values=items).keep(items >= 0)

    @cached_property
    def ask(self) -> Ask:
        config = self._data.config
        return Ask(config.recommend.k, config.exclude_seen, self.barred, config.recommend.fallback)

    def part(self, index: int) -> Askers:
        """Give a part's users, each with their whole history, held-out events included."""
        if index < len(self.shards):
            shard, user_ids = self.shards.with_ids(index)
            return self.askers(user_ids.combine_chunks(), self.listable(shard.events))
        assert self._staged is not None
        file = newcomers_file(self._staged, index - len(self.shards))
        return self.askers(pq.read_table(pa.BufferReader(file.read_bytes()))["user_id"].combine_chunks())

    def askers(self, user_ids: pa.Array, histories: Ragged | None = None) -> Askers:
        if histories is None:
            histories = Ragged(np.arange(0), np.zeros(len(user_ids) + 1, dtype=np.int64))
        rows = self.recommender.user_rows(user_ids.to_pylist())
        return Askers(rows, histories, self.lister.policy.users.of(user_ids))

    def rows(self, owner: str, owners: pa.Array, lists: Lists, listed: str = "item_id") -> pa.Table:
        ids = self.lister.item_ids.take(lists.items.values)
        columns = {owner: owners.take(lists.items.rows), "rank": lists.items.places + 1, listed: ids}
        return pa.table(columns | {"score": pa.array(lists.scores, from_pandas=True)})

    def finished(self, index: int, model_id: str, askers: Askers, top: Lists) -> tuple[pa.Table, Ragged]:
        """Explore in a part's lists. Give its rows of ``recommendations``, and their items."""
        settings, lister = self._data.config.recommend, self.lister
        explored, probabilities = np.zeros(len(top.scores), dtype=bool), np.ones(len(top.scores))
        if settings.explore:
            weights = (lister.scorer.counts + 1) ** -settings.explore_rare
            weights = weights if self.barred is None else weights * ~self.barred
            rng = np.random.default_rng([int(model_id, 16), int(self._data.dataset_id, 16), index])
            hidden = lister.rules.hidden(askers.histories, self.ask.exclude_seen)
            found = explore(top, hidden, weights, settings.explore, rng)
            top, explored, probabilities = found.lists, found.explored, found.probabilities
        rows = self.rows("user_id", askers.attributes.ids, top)
        rows = rows.append_column("explored", pa.array(explored)).append_column("probability", pa.array(probabilities))
        return rows, top.items

    def listed(self, index: int, model_id: str, askers: Askers, top: Lists) -> Listed:
        """Finish a part's lists, and write them."""
        (rows, items), content = self.finished(index, model_id, askers, top), self.lister.scorer.content
        listed, at, exposure = np.unique(items.values, return_inverse=True, return_counts=True)
        counts: dict[str, Any] = {
            "users": np.count_nonzero(items.lengths),
            "short": np.count_nonzero(items.lengths < self.ask.k),
        }
        counts |= {"rows": len(rows), "explored": pc.sum(rows["explored"]).as_py() or 0}
        return Listed(
            write_part(self._data.lake, "recommendations", model_id, rows),
            listed,
            exposure,
            np.asarray(np.bincount(at, position_weights(items.places)), dtype=float),
            len(self.lister.item_ids),
            np.zeros(0) if content is None else diversities(items, content),
            {name: int(count) for name, count in counts.items()},
        )


def newcomers_file(staged: Path, number: int) -> Path:
    return staged / f"newcomers-{number}.parquet"


def served_model(data: RunInputs, model_id: str, lists: IdLists, staged: Path | None = None) -> Served:
    use_threads(1)
    return cached(Served, data, model_id, lists, staged)


def index_file(staged: Path) -> Path:
    return staged / "index.safetensors"


def _search(staged: Path, probes: int) -> Search:
    return Search(Index.from_bytes(index_file(staged).read_bytes()), probes)


def listed_part(data: RunInputs, index: int, model_id: str, lists: IdLists, staged: Path, probes: int = 0) -> Listed:
    """With ``probes``, search so many cells of the staged index."""
    served = served_model(data, model_id, lists, staged)
    lister = served.lister.within(cached(_search, staged, probes)) if probes else served.lister
    askers = served.part(index)
    return served.listed(index, model_id, askers, lister.lists(askers, served.ask))


def lists_of_shard(data: RunInputs, index: int, model_id: str, lists: IdLists) -> pa.Table:
    """Give a shard's rows of ``recommendations``, with no catalogue and no rules."""
    served = served_model(data, model_id, lists)
    askers = served.part(index)
    return served.finished(index, model_id, askers, served.lister.lists(askers, served.ask))[0]


def takes_of_shard(data: RunInputs, index: int, staged: Path) -> pa.Table:
    """Count what the users with each attribute took, by the dataset's items."""
    shard, user_ids = LakeShards(data).with_ids(index)
    return taken_by_token(Features.of(cached(load_policy, staged).users.of(user_ids)).tokens, shard.items)


def fallback_list(data: RunInputs, _: int, model_id: str, lists: IdLists, staged: Path | None = None) -> pa.Table:
    served, nobody = served_model(data, model_id, lists, staged), pa.array([""])
    return served.rows("user_id", nobody, served.lister.lists(served.askers(nobody), served.ask))


def similar_part(data: RunInputs, index: int, model_id: str, lists: IdLists, staged: Path | None = None) -> pa.Table:
    """Give the rows of ``similar_items``, for as large a share of the items as a shard has of the users."""
    served, k = served_model(data, model_id, lists, staged), data.config.recommend.similar
    lister = served.lister
    own = np.array_split(np.arange(len(lister.item_ids)), data.shards)[index]
    pieces = [
        served.rows("item_id", lister.item_ids.take(items), lister.similar(items, k, served.barred), "similar_item_id")
        for items in np.array_split(own, 1 + len(own) // _ITEMS_AT_ONCE)
    ]
    return pa.concat_tables(pieces)


def scores_of_shard(
    data: RunInputs, index: int, model_id: str, lists: IdLists, folder: Path, staged: Path | None = None
) -> pa.Table | None:
    """Give the rows of ``scores``. An item that is unknown, or closed to its user, has no score and comes last."""
    served = served_model(data, model_id, lists, staged)
    files = [file for file in listing(folder / f"shard={index}") if file.suffix == ".parquet"]
    if not files:
        return None
    pairs = pa.concat_tables(pq.read_table(pa.BufferReader(file.read_bytes())) for file in files).sort_by("user_id")
    user_ids, sizes = pc.value_counts(pairs["user_id"]).flatten()
    shard, shard_ids = served.shards.with_ids(index)
    histories = Ragged.concat([served.listable(shard.events), Ragged.from_lists([[]])])  # the last is a stranger's
    askers = served.askers(user_ids, histories.take(indices_in(user_ids, shard_ids) % len(histories)))

    items, offsets = indices_in(pairs["item_id"], served.lister.item_ids), offsets_of(np.asarray(sizes))
    for rows, unseen in served.lister.rules.audiences(askers.attributes):
        own = Ragged(np.arange(len(items)), offsets).take(rows).values
        items[own[(unseen if served.barred is None else unseen | served.barred)[items[own]]]] = -1
    candidates, scores, places = Ragged(items, offsets).keep(items >= 0), np.full(len(items), np.nan), 0 * items
    scores[items >= 0] = served.lister.scores(askers, candidates, data.config.recommend.fallback)
    if isinstance(ranker := served.recommender.ranker, XQuAD) and served.lister.scorer.plain:
        found = ranker.reranked(askers.histories, candidates, scores[items >= 0], served.stored.knob)
        places[items >= 0], scores[items >= 0] = found
    pairs = pairs.append_column("score", pa.array(scores, from_pandas=True)).append_column("place", pa.array(places))
    order = [("user_id", "ascending"), ("score", "descending"), ("place", "ascending"), ("item_id", "ascending")]
    pairs = pairs.sort_by(order).drop_columns("place")
    return pairs.append_column("rank", pa.array(Ragged(items, offsets).places + 1))


def write_scores(data: RunInputs, index: int, model_id: str, *rest: Any) -> tuple[list[Written], int]:
    """Write what ``scores_of_shard`` gives, and count the pairs that have no score."""
    rows = scores_of_shard(data, index, model_id, *rest)
    return ([], 0) if rows is None else (write_part(data.lake, "scores", model_id, rows), rows["score"].null_count)


def write_similar(data: RunInputs, index: int, model_id: str, lists: IdLists, staged: Path) -> list[Written]:
    return write_part(data.lake, "similar_items", model_id, similar_part(data, index, model_id, lists, staged))


def recommend_shard(run: RunInputs, index: int) -> list[pa.Table]:
    """Give the rows of ``recommendations`` for the run's own users, from all items."""
    return [lists_of_shard(run, index, run.run_id, IdLists(None, None))]
