"""Serving from a stored model, a shard at a time. The histories may be those of another dataset than its own."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailwise.jobs.engines.worker_cache import cached
from tailwise.jobs.lake.inputs import LakeShards, Lists, RunInputs
from tailwise.pipelines.storage import listing
from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.devices import use_threads
from tailwise.recmodels.evaluation.ranker import TopLists
from tailwise.recmodels.exploration import explore
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.rerankers.xquad import XQuAD

_ITEMS_AT_ONCE = 256


class Served:
    """What a worker process keeps from one shard to the next."""

    def __init__(self, data: RunInputs, model_id: str, lists: Lists) -> None:
        self.shards = LakeShards(data)
        self.recommender = Recommender(data.lake.model(model_id), data.config.train.device, final=data.final)
        self.serving, self.stored = self.recommender.serving, self.recommender.stored
        self.to_model = self.stored.indices_of(data.items("item_popularity")["item_id"])
        self.barred = self.recommender.barred(*lists)

    def known(self, histories: Ragged) -> Ragged:
        """Put histories into the model's indices, without the items that it does not know."""
        items = self.to_model[histories.values]
        return replace(histories, values=items).keep(items >= 0)

    def rows(self, owner: str, owners: pa.ChunkedArray, lists: TopLists, listed: str = "item_id") -> pa.Table:
        ids = self.stored.item_ids.take(lists.items.values)
        columns = {owner: owners.take(lists.items.rows), "rank": lists.items.places + 1, listed: ids}
        return pa.table(columns | {"score": pa.array(lists.scores, from_pandas=True)})


def served_model(data: RunInputs, model_id: str, lists: Lists) -> Served:
    use_threads(1)
    return cached(Served, data, model_id, lists)


def lists_of_shard(data: RunInputs, index: int, model_id: str, lists: Lists) -> pa.Table:
    """Give the rows of ``recommendations``, from each user's whole history, held-out events included."""
    served, settings = served_model(data, model_id, lists), data.config.recommend
    shard, user_ids = served.shards.with_ids(index)
    users, histories = served.recommender.user_rows(user_ids.to_pylist()), served.known(shard.events)
    top = served.serving.lists(users, histories, settings.k, data.config.exclude_seen, served.barred, settings.fallback)
    explored, probabilities = np.zeros(len(top.scores), dtype=bool), np.ones(len(top.scores))
    if settings.explore:
        weights = (served.stored.model.popularity.count + 1) ** -settings.explore_rare
        weights = weights if served.barred is None else weights * ~served.barred
        hidden = histories if data.config.exclude_seen else histories.tail(0)
        rng = np.random.default_rng([int(model_id, 16), int(data.dataset_id, 16), index])
        found = explore(top, hidden, weights, settings.explore, rng)
        top, explored, probabilities = found.lists, found.explored, found.probabilities
    rows = served.rows("user_id", user_ids, top)
    return rows.append_column("explored", pa.array(explored)).append_column("probability", pa.array(probabilities))


def fallback_list(data: RunInputs, _: int, model_id: str, lists: Lists) -> pa.Table:
    served, settings = served_model(data, model_id, lists), data.config.recommend
    nobody = np.array([-1]), Ragged.from_lists([[]])
    top = served.serving.lists(*nobody, settings.k, True, served.barred, settings.fallback)
    return served.rows("user_id", pa.chunked_array([[""]]), top)


def similar_part(data: RunInputs, index: int, model_id: str, lists: Lists) -> pa.Table:
    """Give the rows of ``similar_items``, for as large a share of the items as a shard has of the users."""
    served, k = served_model(data, model_id, lists), data.config.recommend.similar
    own = np.array_split(np.arange(len(served.stored.item_ids)), data.shards)[index]
    pieces = [
        served.rows(
            "item_id",
            pa.chunked_array([served.stored.item_ids.take(items)]),
            served.serving.similar(items, k, served.barred),
            "similar_item_id",
        )
        for items in np.array_split(own, 1 + len(own) // _ITEMS_AT_ONCE)
    ]
    return pa.concat_tables(pieces)


def scores_of_shard(data: RunInputs, index: int, model_id: str, lists: Lists, folder: Path) -> pa.Table | None:
    """Give the rows of ``scores``. An item that is unknown or barred has no score, and comes last."""
    served = served_model(data, model_id, lists)
    files = [file for file in listing(folder / f"shard={index}") if file.suffix == ".parquet"]
    if not files:
        return None
    pairs = pa.concat_tables(pq.read_table(pa.BufferReader(file.read_bytes())) for file in files).sort_by("user_id")
    user_ids, sizes = pc.value_counts(pairs["user_id"]).flatten()
    shard, shard_ids = served.shards.with_ids(index)
    histories = Ragged.concat([served.known(shard.events), Ragged.from_lists([[]])])  # the last is a stranger's
    rows = np.asarray(pc.index_in(user_ids, shard_ids.combine_chunks()).fill_null(len(shard_ids)), dtype=np.int64)

    items, offsets = served.stored.indices_of(pairs["item_id"]), offsets_of(np.asarray(sizes))
    items = items if served.barred is None else np.where(served.barred[items], -1, items)
    users, scores = served.recommender.user_rows(user_ids.to_pylist()), np.full(len(items), np.nan)
    fallback = data.config.recommend.fallback
    given, places = (histories.take(rows), Ragged(items, offsets).keep(items >= 0)), np.zeros_like(items)
    scores[items >= 0] = served.serving.scores(users, *given, fallback)
    if isinstance(ranker := served.recommender.ranker, XQuAD):
        places[items >= 0], scores[items >= 0] = ranker.reranked(*given, scores[items >= 0], served.stored.knob)
    pairs = pairs.append_column("score", pa.array(scores, from_pandas=True)).append_column("place", pa.array(places))
    order = [("user_id", "ascending"), ("score", "descending"), ("place", "ascending"), ("item_id", "ascending")]
    pairs = pairs.sort_by(order).drop_columns("place")
    return pairs.append_column("rank", pa.array(Ragged(items, offsets).places + 1))


def recommend_shard(run: RunInputs, index: int) -> list[pa.Table]:
    """Give the rows of ``recommendations`` for the run's own users, from all items."""
    return [lists_of_shard(run, index, run.run_id, Lists(None, None))]
