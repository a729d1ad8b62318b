"""A run's top lists, fallback list and similar items: made aside as a draft, and then put into the tables."""

import time
from dataclasses import dataclass, replace
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.config import load_config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore, Step, runs
from tailwise.jobs.lake.announcement import announce
from tailwise.jobs.lake.inputs import IdLists, RunInputs
from tailwise.jobs.lake.list_settings import ListSettings, followed, last_listed, mark_writing
from tailwise.jobs.lake.parts import commit_parts
from tailwise.jobs.lake.releases import all_live, store_settings
from tailwise.jobs.serving.asking import id_lists
from tailwise.jobs.serving.policies import policy_of, write_policy
from tailwise.jobs.serving.results import KnownIds, ListCounts, ListRows, RecommendResult
from tailwise.jobs.training import lookup
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.policy.policy import INDEX, SALES, Policy, lists_substitutes


@dataclass(frozen=True)
class Draft:
    """Finished lists. Readers see them once they are installed."""

    settings: ListSettings
    counts: ListCounts
    rows: ListRows | None = None
    """None if the tables hold them already."""
    followed: Tree | None = None
    seconds: float | None = None


def draft_of(context: Context, listed: ListSettings, refuses: bool = True) -> Draft:
    """Make the lists of these settings, unless the tables hold them.

    It ``refuses`` floors and caps that cannot hold only if they are new. Those of the live lists give way to stock.
    """
    lake = context.lake
    if listed.are_written(lake):
        return Draft(listed, cast(ListCounts, cast(Step, last_listed(lake, listed.run_id)).result))
    started, state = time.monotonic(), followed(lake)
    context, data, policy = inputs_of(context, listed)
    are_new = all(live.config.recommend.limits != listed.config.recommend.limits for live in all_live(lake))
    with context.terminal.bar("recommend", data.shards) as advance:
        from tailwise.jobs.serving.writing import write_aside

        rows, counts = write_aside(context, data, policy, refuses and are_new, advance)
    context.engines.free_gpus()
    return Draft(listed, counts, rows, state, time.monotonic() - started)


def install(lake: LakeStore, draft: Draft) -> None:
    """Replace a run's rows by a draft's, with one commit to each table."""
    rows, run_id = draft.rows, draft.settings.run_id
    if rows is not None:
        store_settings(lake, run_id)
        draft.settings.keep_ids(lake)
        mark_writing(lake, run_id)
        lake.replace("fallback", rows.fallback, run_id=run_id)
        if rows.similar or lake.version("similar_items") is not None:
            commit_parts(lake, "similar_items", run_id, rows.similar)
        commit_parts(lake, "placements", run_id, rows.placements)
        commit_parts(lake, "recommendations", run_id, rows.lists)
        if rows.sales is not None:
            write_whole(lake.model(run_id) / SALES, rows.sales)
        if rows.index is not None:
            write_whole(lake.model(run_id) / INDEX, rows.index)
        write_policy(lake.model(run_id), rows.policy)
        settings = draft.settings.stored | (draft.followed or {})
        lake.finish("recommend", run_id, Step(settings, dict(draft.counts), draft.seconds))
    announce(lake)


def write(context: Context, listed: ListSettings) -> RecommendResult:
    """See to it that the tables hold these lists."""
    notes = known_ids(context, listed)
    install(context.lake, draft := draft_of(context, listed))
    place = {"run_id": listed.run_id, "table": context.lake.path("recommendations")}
    return cast(RecommendResult, {**place, **draft.counts, **notes, "final_fit": listed.final})


def under(context: Context, listed: ListSettings) -> Context:
    """Give the context in which these lists are made: their run's own config with their settings, on this machine."""
    others = context.config.model_dump(mode="json", include={"spark", "ray", "lock"})
    stored = runs.stored_config(context.lake, listed.run_id) or {}
    device = {"train.device": context.config.train.device} if "device" in (context.given or {}).get("train", {}) else {}
    return replace(context, config=load_config(settings=device, base=stored | others | listed.sections))


def inputs_of(context: Context, listed: ListSettings) -> tuple[Context, RunInputs, Policy]:
    """Give all that lists are made from: the context, the run with the dataset of its users, and the policy."""
    context = under(context, listed)
    run = replace(lookup.trained(context, listed.run_id), final=listed.final)
    if listed.users != run.dataset_id and listed.users in context.lake.steps("shards"):
        items, shards = context.popularity_of(listed.users), context.shards_of(listed.users)
        versions = {"item_popularity": items["version"], "sequences": shards["version"]}
        run = replace(run, dataset_id=listed.users, versions=versions, shards=shards["shards"])
    policy = policy_of(context.lake, context.config, listed.id_lists(context.lake) or id_lists(context.config))
    substitutes = lists_substitutes(context.lake.model(listed.run_id))
    return context, run, replace(policy, final=listed.final, substitutes=substitutes)


def known_ids(context: Context, listed: ListSettings) -> dict[str, KnownIds]:
    """Count how many of the allowed and of the blocked ids the model knows, and refuse to allow none."""
    lists = listed.id_lists(context.lake) or IdLists(None, None)
    if lists == (None, None):
        return {}
    run = replace(lookup.trained(under(context, listed), listed.run_id), final=listed.final)
    listable = pa.concat_arrays([run.known_items()["item_id"].combine_chunks(), run.attributes("item").ids])
    found = {
        name: KnownIds(known=pc.sum(pc.is_in(pa.array(own, pa.string()), listable)).as_py() or 0, ids=len(own))
        for name, own in lists._asdict().items()
        if own is not None
    }
    if "allow" in found and not found["allow"]["known"]:
        raise InputError("recommend.allow names no item that the model knows; it must have an id on each line")
    return found
