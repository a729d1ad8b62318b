"""``live.json``: one numbered statement of what is live and what lies over it, which is all that a service follows.

It repeats what the tables say, so any command can bring it up to date.
"""

import json
from typing import NotRequired, TypedDict, cast

from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.arms import Challenger
from tailwise.jobs.lake.attributes import attributes, blocks
from tailwise.jobs.lake.forgotten import forgotten_lately, unfinished
from tailwise.jobs.lake.releases import all_live, challenger_of, newest, releases
from tailwise.jobs.lake.timeline import record_live
from tailwise.pipelines.storage import read_whole, write_whole
from tailwise.recmodels.data.ids import user_hash
from tailwise.recmodels.policy.overlay import LIVE, UNFINISHED
from tailwise.recmodels.policy.stock import in_stock

_CHANGES_ROWS = ("recommend", "forget")


class Announcement(TypedDict):
    """What ``live.json`` holds."""

    version: int
    """Rises with every change. 0 stands for a lake that has no such file yet."""
    run_id: str | None
    release: int | None
    challenger: NotRequired[Challenger]
    rows: list[str]
    """When the live runs' rows were last written, and when users were last removed from them."""
    in_step: bool
    """Whether the tables hold the live releases' lists, under today's catalogue and blocks."""
    blocked: list[str]
    sold_out: dict[str, list[str]]
    catalogue: int | None
    """The version of ``item_attributes`` from which ``sold_out`` comes."""
    forgotten: dict[str, str]


def announce(lake: LakeStore) -> Announcement:
    """Bring the file up to date."""
    file = lake.root / LIVE
    earlier = cast(Announcement, json.loads(read_whole(file))) if file.exists() else None
    if (found := from_the_tables(lake, earlier)) != earlier and lake.exists:
        found["version"] += 1
        record_live(lake)
        write_whole(file, json.dumps(found).encode())
    return found


def from_the_tables(lake: LakeStore, earlier: Announcement | None = None) -> Announcement:
    """Work out what the file should say, under the ``earlier`` one's number."""
    live, decided = all_live(lake), releases(lake)
    run_ids, current = [own.run_id for own in live], newest(decided, "current")
    catalogue, columns = lake.data_version("item_attributes"), {own.config.rules.available for own in live}
    known = earlier["sold_out"] if earlier and earlier["catalogue"] == catalogue else {}
    sold_out = {name: known[name] if name in known else _sold_out(lake, name) for name in filter(None, columns)}
    steps = (row for row in lake.step_rows() if row["job"] in _CHANGES_ROWS)
    changes = {
        "forget" if row["job"] == "forget" else row["key"]: row["finished_at"]
        for row in steps
        if row["job"] == "forget" or row["key"] in run_ids
    }
    lately = {key: at.isoformat() for key, at in forgotten_lately(lake).items()}
    found = Announcement(
        version=earlier["version"] if earlier else 0,
        run_id=next(iter(run_ids), None),
        release=current["release"] if current else None,
        rows=sorted(at.isoformat() for at in changes.values()),
        in_step=all(own.are_written(lake) for own in live),
        blocked=sorted(blocks(lake)),
        sold_out=sold_out,
        catalogue=catalogue,
        forgotten=lately | dict.fromkeys(map(user_hash, unfinished(lake)), UNFINISHED),
    )
    if challenger := challenger_of(decided):
        found["challenger"] = challenger
    return found


def _sold_out(lake: LakeStore, rule: str) -> list[str]:
    items = attributes(lake, "item")
    return list(items.ids.filter(~in_stock(items, rule)).to_pylist())
