"""Who has been forgotten: for good by a hash of their id, and by the id itself until their rows are gone."""

import json
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.catalogue import SCHEMAS
from tailwise.pipelines.storage import read_whole, write_whole
from tailwise.recmodels.data.ids import user_hash

_UNFINISHED = "forgetting.json"
_LATELY = timedelta(days=30)


def forgotten(lake: LakeStore) -> dict[str, datetime]:
    """Map each forgotten user's hash to the last time at which they were forgotten."""
    return {row["user_hash"]: row["forgotten_at"] for row in lake.records("forgotten")}


def forgotten_lately(lake: LakeStore) -> dict[str, datetime]:
    """Keep those of whom something may be left in a service or in a journal."""
    return {key: at for key, at in forgotten(lake).items() if at > datetime.now(UTC) - _LATELY}


def unfinished(lake: LakeStore) -> list[str]:
    """List the users whose rows are being removed, or were when a command died."""
    file = lake.root / _UNFINISHED
    return list(json.loads(read_whole(file))) if file.exists() else []


def begin_forgetting(lake: LakeStore, users: Collection[str]) -> None:
    """Record these users as forgotten, and their removal as unfinished.

    Each attempt removes all the rows that there are by then, so it moves the time on: those must stay out too.
    """
    write_whole(lake.root / _UNFINISHED, json.dumps(sorted(users)).encode())
    times = forgotten(lake) | dict.fromkeys(map(user_hash, users), datetime.now(UTC))
    lake.replace("forgotten", [pa.table([list(times), list(times.values())], schema=SCHEMAS["forgotten"])])


def end_forgetting(lake: LakeStore) -> None:
    (lake.root / _UNFINISHED).unlink()
