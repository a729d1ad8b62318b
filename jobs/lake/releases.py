"""Which release is current, and which challenges it. Every change rewrites this small table in one commit.

A release is a run and the settings of its lists. Only its status ever changes.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypedDict, cast

import pyarrow as pa

from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.arms import CHALLENGER, CURRENT, Challenger
from tailwise.jobs.lake.catalogue import SCHEMAS
from tailwise.jobs.lake.list_settings import ListSettings, written_settings
from tailwise.pipelines.errors import InputError

STANDING = ("current", "replaced")


class Release(TypedDict):
    """One decision of the gate."""

    release: int
    status: str
    """``current``, ``replaced``, ``rolled_back`` or ``refused``; or ``challenger``, and afterwards ``tested``."""
    run_id: str
    evaluated_run_id: str
    """The run that the gate measured, which the released one may repeat on all events."""


class ReleaseRow(Release):
    """A row of ``releases``, with the gate's checks and the lists' settings as JSON."""

    checks: str
    decided_at: datetime
    settings: str | None
    """None in a row from before releases had any. Its run's lists then tell them."""
    share: float | None
    """Of the users, for a release that was tested."""
    test: int | None
    """Likewise the number of the release with which its test began."""


def releases(lake: LakeStore) -> list[ReleaseRow]:
    """List the lake's releases, oldest first."""
    return sorted(cast(list[ReleaseRow], lake.records("releases")), key=lambda row: row["release"])


def newest(rows: list[ReleaseRow], status: str) -> ReleaseRow | None:
    return next((row for row in reversed(rows) if row["status"] == status), None)


def standing(rows: list[ReleaseRow]) -> list[ReleaseRow]:
    """Keep the releases that have been current, and were not rolled back."""
    return [row for row in rows if row["status"] in STANDING]


def baseline(rows: list[ReleaseRow]) -> str | None:
    """Find the evaluated run that the gate found best when it last let a model through."""
    current = newest(rows, "current")
    checks = json.loads(current["checks"]) if current else []
    return next((check["against"] for check in checks if "against" in check), None)


def settings_of(lake: LakeStore, row: ReleaseRow) -> ListSettings | None:
    """Give the settings of a release's lists."""
    if row["settings"] is None:
        return written_settings(lake, row["run_id"])
    return ListSettings(row["run_id"], json.loads(row["settings"]))


def released(lake: LakeStore, run_id: str) -> tuple[ReleaseRow, ListSettings] | None:
    """Give the current release or else the challenger, with the settings of its lists, if it is of this run."""
    rows = releases(lake)
    row = next((row for own in (CURRENT, CHALLENGER) if (row := newest(rows, own)) and row["run_id"] == run_id), None)
    return (row, listed) if row and (listed := settings_of(lake, row)) else None


def released_settings(lake: LakeStore) -> ListSettings | None:
    """Give the settings of the current release, if there is one."""
    current = newest(releases(lake), CURRENT)
    return settings_of(lake, current) if current else None


def all_live(lake: LakeStore) -> list[ListSettings]:
    """Give those of the lists in use: the current release's and a challenger's, or with no releases the newest."""
    if rows := releases(lake):
        found = [settings_of(lake, row) for status in (CURRENT, CHALLENGER) if (row := newest(rows, status))]
    else:
        found = [written_settings(lake, row["key"]) for row in lake.step_rows(job="recommend")[-1:]]
    return [own for own in found if own is not None]


def live_settings(lake: LakeStore) -> ListSettings | None:
    """Give those of the lists that are in use outside any test."""
    return next(iter(all_live(lake)), None)


def live_run(lake: LakeStore) -> str | None:
    """Find the run whose lists those are."""
    live = live_settings(lake)
    return live.run_id if live else None


def challenger_of(rows: list[ReleaseRow]) -> Challenger | None:
    row = newest(rows, CHALLENGER)
    return row and cast(Challenger, {key: dict(row)[key] for key in Challenger.__annotations__})


def store_settings(lake: LakeStore, run_id: str) -> None:
    """Give a run's releases the settings that they lack, before its lists change and no longer tell them."""
    rows = releases(lake)
    lacking = [row for row in rows if row["run_id"] == run_id and row["settings"] is None]
    if lacking and (listed := written_settings(lake, run_id)):
        listed.keep_ids(lake)
        for row in lacking:
            row["settings"] = json.dumps(listed.stored)
        _store(lake, rows)


def decide(
    lake: LakeStore,
    status: str,
    listed: ListSettings,
    evaluated_run_id: str,
    checks: Sequence[Mapping[str, Any]],
    share: float | None = None,
) -> ReleaseRow:
    """Add a ``current``, ``challenger`` or ``refused`` release. The same refusal again adds nothing.

    A challenger with its forerunner's ``share`` goes on with that one's test.
    """
    rows = releases(lake)
    new: dict[str, Any] = {"status": status, "run_id": listed.run_id, "evaluated_run_id": evaluated_run_id}
    new |= {"checks": json.dumps(checks), "settings": json.dumps(listed.stored), "share": share}
    if rows and new.items() <= rows[-1].items():
        return rows[-1]
    number, before, test = len(rows) + 1, newest(rows, CHALLENGER), None
    if status == CHALLENGER:
        test = before["test"] if before and before["share"] == share else number
        _end_test(rows)
    elif status == CURRENT and (current := newest(rows, CURRENT)):
        current["status"] = "replaced"
        _end_test(rows, listed.run_id)
    rows.append(cast(ReleaseRow, new | {"release": number, "decided_at": datetime.now(UTC), "test": test}))
    _store(lake, rows)
    return rows[-1]


def end_test(lake: LakeStore) -> ReleaseRow:
    """Give all users the current release again, and return the challenger."""
    rows = releases(lake)
    if (challenger := _end_test(rows)) is None:
        raise InputError("gate.share=0 ends a test, but no challenger is live")
    _store(lake, rows)
    return challenger


def _end_test(rows: list[ReleaseRow], run_id: str | None = None) -> ReleaseRow | None:
    """Retire the challenger, if there is one and it is of this run or none is named."""
    challenger = newest(rows, CHALLENGER)
    if challenger and run_id in (None, challenger["run_id"]):
        challenger["status"] = "tested"
    return challenger


def previous_release(lake: LakeStore) -> ReleaseRow:
    """Find the release to which a rollback goes."""
    rows = releases(lake)
    if newest(rows, "current") is None or (previous := newest(rows, "replaced")) is None:
        raise InputError("there is no earlier release to go back to; `tailwise status` lists them")
    if not lake.records("runs", run_id=previous["run_id"], status="done"):
        raise InputError(f"run {previous['run_id']} was current before, but `tailwise clean` has removed it")
    return previous


def go_back_to(lake: LakeStore, previous: ReleaseRow) -> ReleaseRow:
    """Make an earlier release current again, and give the one that it replaces."""
    rows = releases(lake)
    current = cast(ReleaseRow, newest(rows, "current"))
    current["status"], rows[previous["release"] - 1]["status"] = "rolled_back", "current"
    _end_test(rows, previous["run_id"])
    _store(lake, rows)
    return current


def _store(lake: LakeStore, rows: list[ReleaseRow]) -> None:
    lake.replace("releases", [pa.Table.from_pylist(rows, SCHEMAS["releases"])])
