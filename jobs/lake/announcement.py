"""``live.json``: one numbered statement of what is live and what lies over it, which is all that a service follows.

It repeats what the tables say, so any command can bring it up to date.
"""

import json
from datetime import UTC, datetime, timedelta
from typing import TypedDict, cast

from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.attributes import attributes, blocks
from tailwise.jobs.lake.forgotten import forgotten, unfinished
from tailwise.jobs.lake.releases import live_settings, newest, releases
from tailwise.pipelines.storage import read_whole, write_whole
from tailwise.recmodels.data.ids import user_hash
from tailwise.recmodels.policy.filter import is_available
from tailwise.recmodels.policy.overlay import LIVE, UNFINISHED

_LATELY = timedelta(days=30)
"""A forgotten user is announced for so long. Whatever was loaded before has been replaced by then."""
_CHANGES_ROWS = ("recommend", "forget")


class Announcement(TypedDict):
    """What ``live.json`` holds."""

    version: int
    """Rises with every change. 0 stands for a lake that has no such file yet."""
    run_id: str | None
    release: int | None
    rows: list[str]
    """When the run's rows were last written, and when users were last removed from them."""
    in_step: bool
    """Whether the tables hold the live release's lists, under today's catalogue and blocks."""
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
        write_whole(file, json.dumps(found).encode())
    return found


def from_the_tables(lake: LakeStore, earlier: Announcement | None = None) -> Announcement:
    """Work out what the file should say, under the ``earlier`` one's number."""
    live, current = live_settings(lake), newest(releases(lake), "current")
    run_id, column = (live.run_id, live.config.rules.available) if live else (None, None)
    catalogue, sold_out = lake.data_version("item_attributes"), {}
    if earlier and earlier["catalogue"] == catalogue and column in earlier["sold_out"]:
        sold_out = earlier["sold_out"]
    elif column:
        items = attributes(lake, "item")
        sold_out = {column: items.ids.filter(~is_available(items.columns[column])).to_pylist()}
    steps = (row for row in lake.step_rows() if row["job"] in _CHANGES_ROWS)
    changes = {row["job"]: row["finished_at"] for row in steps if row["job"] == "forget" or row["key"] == run_id}
    lately = {key: at.isoformat() for key, at in forgotten(lake).items() if at > datetime.now(UTC) - _LATELY}
    return Announcement(
        version=earlier["version"] if earlier else 0,
        run_id=run_id,
        release=current["release"] if current else None,
        rows=sorted(at.isoformat() for at in changes.values()),
        in_step=live is None or live.are_written(lake),
        blocked=sorted(blocks(lake)),
        sold_out=sold_out,
        catalogue=catalogue,
        forgotten=lately | dict.fromkeys(map(user_hash, unfinished(lake)), UNFINISHED),
    )
