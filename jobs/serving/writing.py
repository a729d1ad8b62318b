"""Writing a run's lists, its fallback list, its similar items and its policy."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.jobs.lake.inputs import IdLists, RunInputs
from tailwise.jobs.lake.parts import Written, commit_parts
from tailwise.jobs.serving.policies import staged, write_policy
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.policy.policy import Policy
from tailwise.recmodels.sources.lookalikes import lifts_of, summed

if TYPE_CHECKING:
    from tailwise.jobs.serving.worker import Listed

_NEWCOMERS = 20_000
"""In one part."""


def write_lists(context: Context, data: RunInputs, policy: Policy) -> Record:
    """Write all that a run serves, and give its counts. Nothing is replaced before all of it has been made."""
    lake, run_id, lists, map_shards = context.lake, data.run_id, IdLists(None, None), context.engines.map_shards
    counts: Record = {}
    with context.terminal.bar("recommend", data.shards) as advance:
        from tailwise.jobs.serving.allocating import LakeParts
        from tailwise.jobs.serving.indexing import build_index
        from tailwise.jobs.serving.worker import fallback_list, listed_part, write_similar

        policy = _with_lifts(context, data, policy)
        with staged(lake, policy) as folder:
            parts = data.shards + _stage_newcomers(data, policy, folder)
            if _worth_an_index(context, data):
                (counts["search"],) = map_shards(build_index, data, lists, folder, count=1)
            if data.config.recommend.allocates:
                allocation = LakeParts(context.engines, data, lists, folder, parts)
                prices, counts["unmet"] = allocation.allocated()
                policy, listed = replace(policy, prices=prices), allocation.listed()
            else:
                probes = counts.get("search", {}).get("probes", 0)
                listed = map_shards(listed_part, data, run_id, lists, folder, probes, count=parts)

            files, found = _added_up(listed, data, advance)
            with staged(lake, policy) as priced:
                fallback = list(map_shards(fallback_list, data, run_id, lists, priced, count=1))
            neighbours = map_shards(write_similar, data, run_id, lists, folder) if data.config.recommend.similar else ()
            similar = [file for own in neighbours for file in own]
        lake.replace("fallback", fallback, run_id=run_id)
        if data.config.recommend.similar or lake.version("similar_items") is not None:
            commit_parts(lake, "similar_items", run_id, similar)
        commit_parts(lake, "recommendations", run_id, files)
        write_policy(lake.model(run_id), policy)
    return counts | found | {"similar": sum(file.rows for file in similar)}


def _worth_an_index(context: Context, data: RunInputs) -> bool:
    settings, sizes = data.config.recommend, context.result_of("popularity", data.dataset_id, {})
    return settings.recall < 1 and sizes["users"] * sizes["items"] > settings.exact_up_to


def _added_up(
    parts: Iterator["Listed"], data: RunInputs, advance: Callable[[int, str], None]
) -> tuple[list[Written], Record]:
    """Give the parts' files, and what is said of their rows."""
    from tailwise.recmodels.policy.exposure import spread

    files: list[Written] = []
    counts, diversity, diverse = Counter[str](), 0.0, 0
    for done, part in enumerate(parts, start=1):
        if done == 1:
            exposure, weighted = np.zeros(part.listable, dtype=np.int64), np.zeros(part.listable)
        files += part.files
        counts.update(part.counts)
        exposure[part.items] += part.exposure
        weighted[part.items] += part.weighted
        diversity, diverse = diversity + float(part.diversities.sum()), diverse + len(part.diversities)
        advance(min(done, data.shards), "")
    unsaid = {"short": not counts["short"], "explored": not data.config.recommend.explore}
    found: Record = {name: count for name, count in counts.items() if not unsaid.get(name)}
    found["exposure"] = spread(exposure, weighted) | ({"diversity": diversity / diverse} if diverse else {})
    return files, found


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
    from tailwise.recmodels.models.store import load_users

    users = policy.users.ids
    if len(users):
        users = users.filter(indices_in(users, data.lake.read("users")["user_id"]) < 0)
    if data.config.model.backbone == "given":
        scored = load_users(data.lake.model(data.run_id))["user_id"].combine_chunks()
        users = pa.concat_arrays(
            [users, scored.filter(indices_in(scored, data.user_numbers()["user_id"]) < 0)]
        ).unique()
    starts = range(0, len(users), _NEWCOMERS)
    for number, start in enumerate(starts):
        pq.write_table(pa.table({"user_id": users[start : start + _NEWCOMERS]}), sink := pa.BufferOutputStream())
        write_whole(newcomers_file(folder, number), sink.getvalue().to_pybytes())
    return len(starts)
