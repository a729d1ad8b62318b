"""Writing a run's lists, its fallback list, its similar items and its policy."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.jobs.lake.inputs import Lists, RunInputs
from tailwise.jobs.serving.policies import staged, write_policy
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.catalogue.attributes import places_of
from tailwise.recmodels.listing.lookalikes import lifts_of, summed
from tailwise.recmodels.listing.policy import Policy

if TYPE_CHECKING:
    from tailwise.jobs.serving.worker import Listed

_NEWCOMERS = 20_000
"""In one part."""


def write_lists(context: Context, data: RunInputs, policy: Policy) -> Record:
    """Write all that a run serves, and give its counts. Nothing is replaced before the allocation has been made."""
    lake, run_id, lists, map_shards = context.lake, data.run_id, Lists(None, None), context.engines.map_shards
    counts: Record = {"users": 0, "rows": 0, "similar": 0}
    with context.terminal.bar("recommend", data.shards) as advance:
        from tailwise.jobs.serving.allocating import LakeParts
        from tailwise.jobs.serving.worker import fallback_list, listed_part, similar_part

        policy = _with_lifts(context, data, policy)
        with staged(lake, policy) as folder:
            parts = data.shards + _stage_newcomers(data, policy, folder)
            if data.config.recommend.allocates:
                allocation = LakeParts(context.engines, data, lists, folder, parts)
                prices, counts["unmet"] = allocation.allocated()
                policy, listed = replace(policy, prices=prices), allocation.listed()
            else:
                listed = map_shards(listed_part, data, run_id, lists, folder, count=parts)

            def top_lists() -> Iterator[pa.Table]:
                for done, rows in enumerate(_counted(listed, data, counts), start=1):
                    yield rows
                    advance(min(done, data.shards), "")

            def neighbours() -> Iterator[pa.Table]:
                for piece in (
                    map_shards(similar_part, data, run_id, lists, folder) if data.config.recommend.similar else ()
                ):
                    counts["similar"] += len(piece)
                    yield piece

            with staged(lake, policy) as priced:
                lake.replace(
                    "fallback", list(map_shards(fallback_list, data, run_id, lists, priced, count=1)), run_id=run_id
                )
            if data.config.recommend.similar or lake.version("similar_items") is not None:
                lake.replace("similar_items", neighbours(), run_id=run_id)
            lake.replace("recommendations", top_lists(), run_id=run_id)
        write_policy(lake.model(run_id), policy)
    return counts


def _counted(parts: Iterator["Listed"], data: RunInputs, counts: Record) -> Iterator[pa.Table]:
    """Pass each part's rows on, and add up what is said of them."""
    from tailwise.recmodels.listing.exposure import spread

    exposure, weighted, diversity, diverse = np.zeros(1, dtype=np.int64), np.zeros(1), 0.0, 0
    for part in parts:
        rows, settings = part.rows, data.config.recommend
        counts["users"] += pc.count_distinct(rows["user_id"]).as_py()
        counts["rows"] += len(rows)
        if part.short:
            counts["short"] = counts.get("short", 0) + part.short
        if settings.explore:
            counts["explored"] = counts.get("explored", 0) + (pc.sum(rows["explored"]).as_py() or 0)
        exposure, weighted = exposure + part.exposure, weighted + part.weighted
        diversity, diverse = diversity + float(part.diversities.sum()), diverse + len(part.diversities)
        yield rows
    counts["exposure"] = spread(exposure, weighted) | ({"diversity": diversity / diverse} if diverse else {})


def _with_lifts(context: Context, data: RunInputs, policy: Policy) -> Policy:
    from tailwise.jobs.serving.worker import takes_of_shard

    if not len(policy.users):
        return policy
    counts: list[pa.Table] = []
    with staged(context.lake, Policy(users=policy.users)) as folder:
        for own in context.engines.map_shards(takes_of_shard, data, folder):
            counts = [summed([*counts, own])]
    return replace(policy, lifts=lifts_of(counts[0], data.items("item_popularity")["item_id"].combine_chunks()))


def _stage_newcomers(data: RunInputs, policy: Policy, folder: Path) -> int:
    """Write in parts the users who have attributes and no event, or scores and no history. Returns how many parts."""
    from tailwise.jobs.serving.worker import newcomers_file
    from tailwise.recmodels.store import load_users

    users = policy.users.ids
    if len(users):
        users = users.filter(places_of(users, data.lake.read("users")["user_id"]) < 0)
    if data.config.model.backbone == "given":
        scored = load_users(data.lake.model(data.run_id))["user_id"].combine_chunks()
        users = pa.concat_arrays([users, scored.filter(places_of(scored, data.user_numbers()["user_id"]) < 0)]).unique()
    starts = range(0, len(users), _NEWCOMERS)
    for number, start in enumerate(starts):
        pq.write_table(pa.table({"user_id": users[start : start + _NEWCOMERS]}), sink := pa.BufferOutputStream())
        write_whole(newcomers_file(folder, number), sink.getvalue().to_pybytes())
    return len(starts)
