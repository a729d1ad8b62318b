"""The status command: what a lake holds, where each run came from, and which is current."""

import json
from typing import Any, TypedDict, cast

from tailwise.jobs.lake import LakeStore, runs
from tailwise.jobs.lake.deliveries import EVENTS
from tailwise.jobs.lake.nights import Night, nights
from tailwise.jobs.lake.releases import Release, ReleaseRow, newest, releases


class RunStatus(TypedDict):
    """A run with its outcome, the versions of the tables that it read, and the run that it came from."""

    run_id: str
    status: str
    dataset_id: str
    epochs: int | None
    best_epoch: int | None
    knob: float | None
    validation: float | None
    model: str
    updated_at: str
    versions: dict[str, int]
    starts_from: str | None
    refit_of: str | None


class ReleaseStatus(Release):
    """A decision of the gate, with the checks behind it."""

    checks: list[dict[str, Any]]
    decided_at: str
    settings: dict[str, Any] | None
    """Of its lists."""


class StatusResult(TypedDict):
    """What a lake holds."""

    lake: str
    events: int
    events_version: int | None
    deliveries: int
    current: str | None
    runs: list[RunStatus]
    """Oldest first, as the next two are."""
    releases: list[ReleaseStatus]
    nights: list[Night]


def status(lake: LakeStore) -> StatusResult:
    """Describe a lake's events, runs, releases and nights."""
    lake.check_exists()
    starts, refits, decided = runs.starts(lake), runs.refits(lake), releases(lake)
    current, events = newest(decided, "current"), lake.table_if_any("events")
    return {
        "lake": str(lake.root),
        "events": 0 if events is None else events.count(),
        "events_version": lake.data_version("events"),
        "deliveries": len(EVENTS.standing(lake)),
        "current": current["run_id"] if current else None,
        "runs": [_run(row, starts, refits) for row in runs.run_rows(lake)],
        "releases": list(map(_release, decided)),
        "nights": nights(lake),
    }


def _release(row: ReleaseRow) -> ReleaseStatus:
    parsed = {"checks": json.loads(row["checks"]), "settings": json.loads(row["settings"] or "null")}
    return cast(ReleaseStatus, {**row, **parsed, "decided_at": row["decided_at"].isoformat()})


def _run(row: runs.RunRow, starts: dict[str, str], refits: dict[str, str]) -> RunStatus:
    found = {name: row.get(name) for name in ("run_id", "status", "dataset_id", *runs.OUTCOME)}
    found |= {"model": runs.config_of(row).model.title, "updated_at": row["updated_at"].isoformat()}
    found |= {"versions": runs.versions_of(row), "starts_from": starts.get(row["run_id"])}
    return cast(RunStatus, found | {"refit_of": refits.get(row["run_id"])})
