"""The status command: what a lake holds, where each run came from, and which is current."""

import json
from typing import TypedDict

from tailwise.jobs.lake import LakeStore, Record, runs
from tailwise.jobs.lake.catalogue import INPUTS
from tailwise.jobs.lake.deliveries import EVENTS
from tailwise.jobs.lake.nights import nights
from tailwise.jobs.lake.releases import newest, releases
from tailwise.pipelines.errors import InputError


class StatusResult(TypedDict):
    """What a lake holds."""

    lake: str
    events: int
    events_version: int | None
    deliveries: int
    current: str | None
    runs: list[Record]
    """Oldest first, each with its outcome, the versions that it read and the run that it came from."""
    releases: list[Record]
    nights: list[Record]
    """Oldest first: accuracy, bias, the cold share and the ``seconds`` of each job."""


def check_exists(lake: LakeStore) -> None:
    if not lake.exists:
        raise InputError(f"there is no lake at {lake.root}; `tailwise ingest` makes one")


def status(lake: LakeStore) -> StatusResult:
    check_exists(lake)
    starts, refits, decided = runs.starts(lake), runs.refits(lake), releases(lake)
    current, events = newest(decided, "current"), lake.table_if_any("events")
    found = []
    for row in sorted(lake.records("runs"), key=lambda row: row["updated_at"]):
        model, run_id = runs.config_of(row).model, row["run_id"]
        found.append(
            {name: row[name] for name in ("run_id", "status", "dataset_id", *runs.OUTCOME)}
            | {"model": model.title, "updated_at": row["updated_at"].isoformat()}
            | {"versions": {table: row[f"{table}_version"] for table in INPUTS}}
            | {"starts_from": starts.get(run_id), "refit_of": refits.get(run_id)}
        )
    return {
        "lake": str(lake.root),
        "events": 0 if events is None else events.count(),
        "events_version": lake.data_version("events"),
        "deliveries": len(EVENTS.standing(lake)),
        "current": current["run_id"] if current else None,
        "runs": found,
        "releases": [
            row | {"checks": json.loads(row["checks"]), "decided_at": row["decided_at"].isoformat()} for row in decided
        ],
        "nights": nights(lake),
    }
