"""Having workers make a run's lists, its fallback list and its similar items."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tailwise.jobs.context import Context
from tailwise.jobs.engines.worker_cache import cached
from tailwise.jobs.lake.inputs import LakeShards, RunInputs
from tailwise.jobs.lake.parts import Written
from tailwise.jobs.serving import worker
from tailwise.jobs.serving.parts import lake_users
from tailwise.jobs.serving.policies import request_of, staged
from tailwise.jobs.serving.results import ListCounts, ListRows
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.bulk import prepare
from tailwise.recmodels.compute.devices import release_memory, use_threads
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.placements.sales import counted_from
from tailwise.recmodels.policy.exposure import spread
from tailwise.recmodels.policy.policy import SALES, Policy, load_policy
from tailwise.recmodels.sources.lookalikes import lifts_of, summed, taken_by_token

_SALES_EVENTS = 10_000_000
"""Of a larger log, only some shards of its users are counted."""


def write_aside(
    context: Context, data: RunInputs, policy: Policy, refuses: bool, advance: Callable[[int, str], None]
) -> tuple[ListRows, ListCounts]:
    """Make all that a run serves, where no reader sees it. If it ``refuses``, limits that cannot hold are an error."""
    lake, run_id, length = context.lake, data.run_id, data.config.recommend.similar
    sizes, policy = context.popularity_of(data.dataset_id), _with_lifts(context, data, policy)
    request = request_of(data.config, sizes["users"] * sizes["items"])
    sales = None
    with lake_users(context, data, run_id, policy, request) as users:
        prepared = prepare(users, request, InputError if refuses else None)
        if counted_from(lake.model(run_id)) != data.dataset_id:
            (sales,) = context.engines.map_shards(_sales, data, count=1)
            write_whole(users.listing.folder / SALES, sales)
        index = users.listing.index_file.read_bytes() if prepared.index and "probes" in prepared.index else None
        prices = prepared.prices["price"].to_numpy() if len(prepared.prices) else None
        files, placed, counts = _added_up(users.each(worker.write_lists, prices), data, advance)
        similar = [file for own in (users.each_shard(worker.write_similar, length) if length else ()) for file in own]
    policy = replace(policy, prices=prepared.prices)
    with staged(lake, policy) as priced:
        fallback = list(
            replace(users, listing=replace(users.listing, folder=priced)).each(worker.fallback_list, only=0)
        )
    counts["similar"] = sum(file.rows for file in similar)
    if prepared.index is not None:
        counts["search"] = prepared.index
    if prepared.unmet is not None:
        counts["unmet"] = prepared.unmet
    return ListRows(files, placed, similar, fallback, policy, sales, index), counts


def _added_up(
    parts: Iterator[worker.WrittenLists], data: RunInputs, advance: Callable[[int, str], None]
) -> tuple[list[Written], list[Written], ListCounts]:
    """Give the parts' files of lists and of placements, and what is said of their rows."""
    files, placed = list[Written](), list[Written]()
    counts, diversity, diverse = Counter[str](), 0.0, 0
    for done, part in enumerate(parts, start=1):
        if done == 1:
            exposure, weighted = np.zeros(part.listable, dtype=np.int64), np.zeros(part.listable)
        files, placed = files + part.files, placed + part.placed
        counts.update(part.counts)
        exposure[part.items] += part.exposure
        weighted[part.items] += part.weighted
        diversity, diverse = diversity + float(part.diversities.sum()), diverse + len(part.diversities)
        advance(min(done, data.shards), "")
    figures = spread(exposure, weighted) | ({"diversity": diversity / diverse} if diverse else {})
    found = ListCounts(users=counts["users"], rows=counts["rows"], exposure=figures)
    if counts["repeats"]:
        found["repeats"] = counts["repeats"]
    if counts["broken"]:
        found["broken"] = counts["broken"]
    if counts["short"]:
        found["short"] = counts["short"]
    if data.config.recommend.explore:
        found["explored"] = counts["explored"]
    found["placements"] = sum(file.rows for file in placed)
    return files, placed, found


def _sales(data: RunInputs, _: int) -> bytes:
    from tailwise.recmodels.fitting.sales import fit_sales

    use_threads(1)
    events, item_ids = data.open_shards().sample(_SALES_EVENTS), data.items("item_popularity")["item_id"]
    found = fit_sales(events, item_ids.combine_chunks(), data.config.seed).to_bytes(data.dataset_id)
    del events
    release_memory(len(item_ids))
    return found


def _with_lifts(context: Context, data: RunInputs, policy: Policy) -> Policy:
    if not len(policy.users):
        return policy
    counts: list[pa.Table] = []
    with staged(context.lake, Policy(users=policy.users)) as folder:
        for own in context.engines.map_shards(_takes_of_shard, data, folder):
            counts = [summed([*counts, own])]
    return replace(policy, lifts=lifts_of(counts[0], data.items("item_popularity")["item_id"].combine_chunks()))


def _takes_of_shard(data: RunInputs, index: int, folder: Path) -> pa.Table:
    """Count what the users with each attribute took, by the dataset's items."""
    shard, user_ids = LakeShards(data).with_ids(index)
    return taken_by_token(Features.of(cached(load_policy, folder).users.of(user_ids)).tokens, shard.items)
