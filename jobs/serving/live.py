"""Blocks, and keeping the live lists in step with them and with the catalogue."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypedDict

import pyarrow as pa

from tailwise.jobs.config import Config, load_config
from tailwise.jobs.context import Context, Results
from tailwise.jobs.lake import runs
from tailwise.jobs.lake.attributes import Role, attributes, blocks
from tailwise.jobs.lake.inputs import IdLists
from tailwise.jobs.lake.releases import last_listed, live_run, newest, releases
from tailwise.jobs.preparation.attributes import describe
from tailwise.jobs.serving.policies import FOLLOWED, followed
from tailwise.jobs.serving.recommend import item_lists, recommend
from tailwise.jobs.serving.results import RecommendResult
from tailwise.jobs.training.refit import served
from tailwise.jobs.training.resolving import resolve_config
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.policy.blocks import BLOCKS
from tailwise.recmodels.policy.policy import load_policy

_OF_LISTS = ("recommend", "rules", "exclude_seen")


class BlockResult(TypedDict):
    """The lake's blocks after a change."""

    blocked: dict[str, str]
    """Each with the time at which it was blocked."""
    changed: int
    unknown: list[str]
    """Of the ids that were named, those that the lake has never met. They are blocked too."""
    run_id: str | None
    """The run whose lists were written again."""


def block(context: Context, item_ids: Sequence[str], lift: bool = False) -> BlockResult:
    """Block items, or lift their blocks. Requests follow at once, and then the live lists are written again."""
    lake, items = context.lake, sorted({item.strip() for item in item_ids} - {""})
    lake.check_exists()
    before = blocks(lake)
    if lift and (free := [item for item in items if item not in before]):
        raise InputError(f"{free[0]} is not blocked; `tailwise block` with no ids lists those that are")
    after = {item: at for item, at in before.items() if item not in items}
    after = after if lift else dict.fromkeys(items, datetime.now(UTC).isoformat(timespec="seconds")) | before
    if after != before:
        write_whole(lake.root / BLOCKS, json.dumps(after, indent=1, sort_keys=True).encode())
    met = [
        attributes(lake, "item").ids,
        *(lake.read("items")["item_id"].chunks if lake.version("items") is not None else ()),
    ]
    places = indices_in(pa.array(items, pa.string()), pa.concat_arrays(met))
    written = refresh(context)
    return BlockResult(
        blocked=dict(sorted(after.items())),
        changed=len(before.keys() ^ after.keys()),
        unknown=[] if lift else [item for item, place in zip(items, places, strict=True) if place < 0],
        run_id=written and written["run_id"],
    )


def describe_live(context: Context, path: str, role: Role) -> Results:
    """Add a table of attributes, and bring the live lists in step with it."""
    yield f"{role}s", describe(context, path, role)
    if written := refresh(context):
        yield "recommend", written


def refresh(context: Context, run_id: str | None = None) -> RecommendResult | None:
    """Write the lists of a run, by default the live one, again with their own settings if they have fallen behind."""
    lake = context.lake
    run_id = run_id or live_run(lake)
    if run_id is None:
        return None
    step = lake.steps("recommend").get(run_id)
    if step and {name: step.settings[name] for name in FOLLOWED if name in step.settings} == followed(lake):
        return None
    return _as_they_were(context, run_id)


def lists_of_run(context: Context, publishes: bool) -> RecommendResult:
    """Write the lists of the config's run. A current release's take new settings only if it ``publishes`` again.

    Even then, the items that they block stay out unless the config names a list of its own.
    """
    current = newest(releases(context.lake), "current")
    if current is None or current["run_id"] != served(resolve_config(context, None)):
        return recommend(context)
    if not publishes:
        context.terminal.say("recommend: these lists are live, so only --publish or `recommend` changes their settings")
        return _as_they_were(context, current["run_id"])
    lists, before = item_lists(context.config), load_policy(context.lake.model(current["run_id"]))
    return recommend(context, None, lists._replace(block=before.block) if lists.block is None else lists)


def _as_they_were(context: Context, run_id: str) -> RecommendResult:
    config, lists = as_listed(context, run_id)
    return recommend(replace(context, config=config), run_id, lists)


def as_listed(context: Context, run_id: str) -> tuple[Config, IdLists | None]:
    """Give the config with which a run's lists were last written, and the ids that they allowed and blocked."""
    lake = context.lake
    step = last_listed(lake, run_id)
    stored = runs.stored_config(lake, run_id) or {}
    if step:
        stored = {key: value for key, value in stored.items() if key not in _OF_LISTS}
        stored |= {key: step.settings[key] for key in _OF_LISTS if key in step.settings}
    machine = context.config.model_dump(mode="json", include={"spark", "ray", "lock"})
    policy = load_policy(lake.model(run_id))
    lists = None if policy.exclude_seen is None else IdLists(policy.allow, policy.block)
    return load_config(base=stored).updated(machine), lists
