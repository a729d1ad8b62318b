"""Blocks and stock, which lie over the live lists, and bringing those lists in step with them."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NotRequired, TypedDict

import pyarrow as pa

from tailwise.jobs.context import Context, Results
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.announcement import announce
from tailwise.jobs.lake.attributes import Role, blocks
from tailwise.jobs.lake.list_settings import mark_writing
from tailwise.jobs.lake.releases import all_live
from tailwise.jobs.preparation.attributes import describe
from tailwise.jobs.serving.lists import write
from tailwise.jobs.serving.results import RecommendResult
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.data.ids import as_spelt_in, spellings
from tailwise.recmodels.policy.overlay import BLOCKS, Overlay

_MET = ("items", "item_attributes")
_LISTED = dict.fromkeys(("recommendations", "fallback", "placements"), "item_id") | {"similar_items": "similar_item_id"}


class BlockResult(TypedDict):
    """The lake's blocks after a change."""

    blocked: dict[str, str]
    """Each with the time at which it was blocked."""
    changed: int
    unknown: list[str]
    """Of the ids that were named, those that the lake has never met. They are blocked too."""
    run_id: str | None
    """The run whose lists were written again."""
    unmet: NotRequired[list[str]]
    """The floors and caps that those lists could not meet."""


def block(context: Context, item_ids: Sequence[str], lift: bool = False) -> BlockResult:
    """Block items, or lift their blocks. That holds at once, and then the live lists are filled up again."""
    lake, named = context.lake, {item.strip() for item in item_ids} - {""}
    lake.check_exists()
    before, met = blocks(lake), lake.holding("item_id", [spelt for item in named for spelt in spellings(item)], *_MET)
    items = sorted({as_spelt_in(before if lift else met, item) for item in named})
    if lift and (free := [item for item in items if item not in before]):
        raise InputError(f"{free[0]} is not blocked; `tailwise block` with no ids lists those that are")
    after = {item: at for item, at in before.items() if item not in items}
    after = after if lift else dict.fromkeys(items, datetime.now(UTC).isoformat(timespec="seconds")) | before
    if after != before:
        write_whole(lake.root / BLOCKS, json.dumps(after, indent=1, sort_keys=True).encode())
    written = refresh(context)
    found = BlockResult(
        blocked=dict(sorted(after.items())),
        changed=len(before.keys() ^ after.keys()),
        unknown=[] if lift else [item for item in items if item not in met],
        run_id=written and written["run_id"],
    )
    if written and written.get("unmet"):
        found["unmet"] = written["unmet"]
    return found


def describe_live(context: Context, path: str, role: Role) -> Results:
    """Add a table of attributes, and bring the live lists in step with it."""
    yield f"{role}s", describe(context, path, role)
    if written := refresh(context):
        yield "recommend", written


def refresh(context: Context) -> RecommendResult | None:
    """Write the live lists again, with their own settings, if they have fallen behind the lake."""
    overlay(context.lake)
    written = [write(context, live) for live in all_live(context.lake) if not live.are_written(context.lake)]
    return next(iter(written), None)


def overlay(lake: LakeStore) -> None:
    """Make blocks and stock hold now: tell the service, and take their items' rows out of the live lists."""
    said = announce(lake)
    for live in () if said["in_step"] else all_live(lake):
        closed = sorted(Overlay.of(said).closed(live.config.rules.available))
        if closed and not live.are_written(lake):
            mark_writing(lake, live.run_id)
            for table, column in _LISTED.items():
                lake.delete(table, pa.table({column: closed}), run_id=live.run_id)
