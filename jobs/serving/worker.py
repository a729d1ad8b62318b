"""What a worker writes for one part of the users: rows of lists, of similar items and of scores."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailwise.jobs.lake.parts import Written, write_part
from tailwise.jobs.serving.parts import LakePart
from tailwise.jobs.serving.placing import placed_rows
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import listing
from tailwise.recmodels.audiences import audiences
from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, offsets_of
from tailwise.recmodels.policy.diversity import diversities
from tailwise.recmodels.policy.exposure import position_weights


@dataclass(frozen=True)
class WrittenLists:
    """A part's file of ``recommendations``, and sums over its rows."""

    files: list[Written]
    placed: list[Written]
    """Of ``placements``."""
    items: Ints
    """Those that are listed."""
    exposure: Ints
    weighted: Floats
    """Each one's slots, weighted by their positions."""
    listable: int
    diversities: Floats
    counts: dict[str, int]
    """Of ``users``, ``rows``, ``explored`` and ``broken`` rows, ``repeats``, and lists that are ``short``."""


def write_lists(part: LakePart, prices: Floats | None) -> WrittenLists:
    lists, catalogue = part.lists(), part.recommender.catalogue
    rows, items = lists.table("user_id", part.query.attributes.ids, "item_id", catalogue.ids, chances=True), lists.items
    listed, at, exposure = np.unique(items.values, return_inverse=True, return_counts=True)
    marks = {"users": items.lengths > 0, "short": items.lengths < part.request.k, "explored": np.isnan(lists.scores)}
    marks["repeats"] = np.isin(items.pairs, part.query.histories.pairs)
    placed = list(placed_rows(part, lists, prices))
    return WrittenLists(
        write_part(part.data.lake, "recommendations", part.listing.model_id, rows),
        write_part(part.data.lake, "placements", part.listing.model_id, pa.concat_tables(placed)) if placed else [],
        listed,
        exposure,
        np.asarray(np.bincount(at, position_weights(items.places)), dtype=float),
        len(catalogue),
        np.zeros(0) if catalogue.content is None else diversities(items, catalogue.content),
        {"rows": len(rows), "broken": part.recommender.filter.breaches(part.query, items)}
        | {name: int(marked.sum()) for name, marked in marks.items()},
    )


def fallback_list(part: LakePart) -> pa.Table:
    """Give the rows of ``fallback``: the list of a visitor of whom nothing is known."""
    recommender, nobody = part.recommender, pa.array([""])
    query = replace(recommender.query(nobody), k=part.request.k)
    return recommender.lists(query).table("user_id", nobody, "item_id", recommender.catalogue.ids)


def write_similar(part: LakePart, k: int) -> list[Written]:
    """Write the rows of ``similar_items`` for a part's share of the items."""
    recommender, item_ids = part.recommender, part.recommender.catalogue.ids
    items = part.own_items
    lists = recommender.item_lists(items, k, recommender.excluded(), {})
    rows = lists.table("item_id", item_ids.take(items), "similar_item_id", item_ids)
    return write_part(part.data.lake, "similar_items", part.listing.model_id, rows)


def audience_rows(part: LakePart, item_ids: list[str], k: int) -> pa.Table:
    """Give the ``k`` likeliest of a part's users for each of some items."""
    catalogue = part.recommender.catalogue
    if ((numbers := catalogue.numbers(item_ids)) < 0).any():
        raise InputError(f"neither the model nor the catalogue has the item {item_ids[numbers.argmin()]!r}")
    lists = audiences(part.recommender, part.query, numbers := np.unique(numbers), k)
    return lists.table("item_id", catalogue.ids.take(numbers), "user_id", part.query.attributes.ids)


def write_scores(part: LakePart, folder: Path) -> tuple[list[Written], int]:
    """Write the rows of ``scores``, and count the pairs that have no score, which come last."""
    files = [file for file in listing(folder / f"shard={part.index}") if file.suffix == ".parquet"]
    if not files:
        return [], 0
    pairs = pa.concat_tables(pq.read_table(pa.BufferReader(file.read_bytes())) for file in files).sort_by("user_id")
    (user_ids, sizes), (shard, shard_ids) = pc.value_counts(pairs["user_id"]).flatten(), part.shard
    events = Ragged.concat([shard.events, Ragged.from_lists([[]])])  # the last is a stranger's
    query = part.recommender.query(
        user_ids, events.take(indices_in(user_ids, shard_ids) % len(events)), part.loaded.numbers
    )
    candidates = Ragged(part.recommender.catalogue.numbers(pairs["item_id"]), offsets_of(np.asarray(sizes)))
    pairs = pairs.append_column("score", pa.array(part.recommender.scores(query, candidates), from_pandas=True))
    pairs = pairs.sort_by([("user_id", "ascending"), ("score", "descending"), ("item_id", "ascending")])
    rows = pairs.append_column("rank", pa.array(candidates.places + 1))
    return write_part(part.data.lake, "scores", part.listing.model_id, rows), rows["score"].null_count
