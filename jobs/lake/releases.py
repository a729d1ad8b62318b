"""Which run is current. Every change rewrites this small table in one commit, so exactly one ever is."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypedDict, cast

import pyarrow as pa

from tailwise.jobs.lake import LakeStore, Step
from tailwise.jobs.lake.catalogue import SCHEMAS
from tailwise.pipelines.errors import InputError


class Release(TypedDict):
    """One decision of the gate."""

    release: int
    status: str
    """``current``, ``replaced``, ``rolled_back`` or ``refused``."""
    run_id: str
    evaluated_run_id: str
    """The run that the gate measured, which the released one may repeat on all events."""


class ReleaseRow(Release):
    """A row of ``releases``, with the gate's checks as JSON."""

    checks: str
    decided_at: datetime


class RollbackResult(TypedDict):
    """The release that is current again, and the run that it replaces."""

    release: int
    run_id: str
    withdrawn: str


def releases(lake: LakeStore) -> list[ReleaseRow]:
    """List the lake's releases, oldest first."""
    return sorted(cast(list[ReleaseRow], lake.records("releases")), key=lambda row: row["release"])


def newest(rows: list[ReleaseRow], status: str) -> ReleaseRow | None:
    return next((row for row in reversed(rows) if row["status"] == status), None)


def baseline(rows: list[ReleaseRow]) -> str | None:
    """Find the evaluated run that the gate found best when it last let a model through."""
    current = newest(rows, "current")
    checks = json.loads(current["checks"]) if current else []
    return next((check["against"] for check in checks if "against" in check), None)


def last_listed(lake: LakeStore, run_id: str) -> Step | None:
    """Give the step that last wrote a run's lists whole, even if a rewrite has begun since."""
    return lake.steps("recommend").get(run_id) or lake.steps("rewrite").get(run_id)


def live_run(lake: LakeStore) -> str | None:
    """Find the run whose lists are in use: the current release's, or with no releases the one with the newest lists."""
    if decided := releases(lake):
        current = newest(decided, "current")
        return current["run_id"] if current else None
    listed = [step for step in lake.step_rows() if step["job"] in ("recommend", "rewrite")]
    return listed[-1]["key"] if listed else None


def exploring_lists(lake: LakeStore) -> tuple[str, float] | None:
    """Give the live run and the share of its slots that went to chance, if any did."""
    run_id = live_run(lake)
    step = last_listed(lake, run_id or "")
    share = step and step.settings.get("recommend", {}).get("explore")
    return (run_id, share) if run_id and share else None


def decide(
    lake: LakeStore, status: str, run_id: str, evaluated_run_id: str, checks: Sequence[Mapping[str, Any]]
) -> ReleaseRow:
    """Add a ``current`` or a ``refused`` release. The same refusal again adds nothing."""
    rows = releases(lake)
    new = {"status": status, "run_id": run_id, "evaluated_run_id": evaluated_run_id, "checks": json.dumps(checks)}
    if rows and new.items() <= rows[-1].items():
        return rows[-1]
    if status == "current" and (current := newest(rows, "current")):
        current["status"] = "replaced"
    rows.append(cast(ReleaseRow, new | {"release": len(rows) + 1, "decided_at": datetime.now(UTC)}))
    _store(lake, rows)
    return rows[-1]


def rollback(lake: LakeStore, prepare: Callable[[str], object] = lambda run_id: None) -> RollbackResult:
    """Make the previous release current again, once ``prepare`` has had its run."""
    rows = releases(lake)
    current, previous = newest(rows, "current"), newest(rows, "replaced")
    if current is None or previous is None:
        raise InputError("there is no earlier release to go back to; `tailwise status` lists them")
    if not lake.records("runs", run_id=previous["run_id"], status="done"):
        raise InputError(f"run {previous['run_id']} was current before, but `tailwise clean` has removed it")
    prepare(previous["run_id"])
    current["status"], previous["status"] = "rolled_back", "current"
    _store(lake, rows)
    return {"release": previous["release"], "run_id": previous["run_id"], "withdrawn": current["run_id"]}


def _store(lake: LakeStore, rows: list[ReleaseRow]) -> None:
    lake.replace("releases", [pa.Table.from_pylist(rows, SCHEMAS["releases"])])
