"""The clean job: old runs go if that is asked for, small files are joined, and unused files are deleted.

What goes is worked out from what stays, and records go before their data, so it can stop anywhere and be run again.
"""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import TypedDict

import pyarrow as pa

from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore, StepRow, runs
from tailwise.jobs.lake.announcement import announce
from tailwise.jobs.lake.arms import CHALLENGER
from tailwise.jobs.lake.catalogue import BY_DATASET, CATALOGUE, SCHEMAS
from tailwise.jobs.lake.list_settings import written_settings
from tailwise.jobs.lake.releases import ReleaseRow, baseline, releases, settings_of, standing
from tailwise.jobs.operations.erasing import delete_unused, erase_overdue, snapshots
from tailwise.jobs.operations.forget import finish_forgetting
from tailwise.pipelines.storage import listing, remove_folder

_JOBS_OF_A_RUN = ("start", "refit", "evaluate", "recommend", "placements", "gate", "sweep")
_ID = 16


class Size(TypedDict):
    """A lake's files, without Delta's logs."""

    files: int
    bytes: int


class CleanResult(TypedDict):
    """What a clean removed."""

    removed_runs: list[str]
    before: Size
    after: Size
    runs_from_before_forgetting: list[str]
    """The runs that have learned about items from users who were forgotten afterwards."""


def clean(context: Context) -> CleanResult:
    """Remove old runs if that is asked for, join small files, and delete those that nothing reads."""
    lake, settings = context.lake, context.config.clean
    lake.check_exists()
    before, known = _size(lake), {row["run_id"] for row in runs.run_rows(lake)}
    finish_forgetting(context)
    with context.terminal.bar("clean"):
        if settings.keep_runs is not None:
            _keep_only(lake, _needed(lake, settings.keep_runs))
        delete_unused(lake, settings.history_hours)
    erase_overdue(context)
    announce(lake)
    kept = runs.run_rows(lake)
    return {
        "removed_runs": sorted(known - {row["run_id"] for row in kept}),
        "before": before,
        "after": _size(lake),
        "runs_from_before_forgetting": sorted(_from_before_forgetting(lake)),
    }


def _from_before_forgetting(lake: LakeStore) -> set[str]:
    ends = [row["finished_at"] for row in lake.step_rows(job="forget")]
    return {row["run_id"] for row in runs.run_rows(lake) if ends and row["updated_at"] < ends[-1]}


def _needed(lake: LakeStore, newest_runs: int) -> set[str]:
    """Find the runs to keep: the newest, those of two releases and the gate, resumable ones, and what each needs."""
    rows = {row["run_id"]: row for row in reversed(runs.run_rows(lake))}
    latest, decided = lake.data_version("events"), releases(lake)
    done = [key for key, row in rows.items() if row["status"] == "done"]
    unfinished = {key for key in rows.keys() - done if rows[key]["events_version"] == latest}
    released = {row["run_id"] for row in _to_go_back_to(decided)}
    kept = {*done[:newest_runs], *unfinished, *released} & rows.keys()
    # A baseline can stay the best for ever, and with it what it has learned from users who are forgotten since.
    kept |= {key for key in done if key == baseline(decided)} - _from_before_forgetting(lake)
    kept |= {parent for key, parent in runs.refits(lake).items() if key in kept} & rows.keys()
    kept |= {runs.first_stage_id(rows[key]) for key in kept}
    # A refit repeats its run's warm start.
    kept |= {start for key, start in runs.starts(lake).items() if key in kept and rows[key]["events_version"] == latest}
    return kept & rows.keys()


def _to_go_back_to(decided: list[ReleaseRow]) -> list[ReleaseRow]:
    """Find the releases of the current run and of the one before it, and a challenger."""
    last_two = list(dict.fromkeys(row["run_id"] for row in reversed(standing(decided))))[:2]
    tested = [row for row in decided if row["status"] == CHALLENGER]
    return [row for row in standing(decided) if row["run_id"] in last_two] + tested


def _keep_only(lake: LakeStore, run_ids: set[str]) -> None:
    rows, steps = runs.run_rows(lake), lake.step_rows()
    gone = {row["run_id"] for row in rows} - run_ids
    change = lake.last_change("events")
    ingested = datetime.fromtimestamp(change["timestamp"] / 1000 if change else 0, UTC)
    dataset_ids = {row["dataset_id"] for row in rows if row["run_id"] in run_ids}
    dataset_ids |= {row["key"] for row in steps if row["job"] in BY_DATASET and row["finished_at"] >= ingested}
    released = (settings_of(lake, row) for row in _to_go_back_to(releases(lake)))
    served = [*released, *(written_settings(lake, run_id) for run_id in run_ids)]
    dataset_ids |= snapshots(lake) | {listed.users for listed in served if listed}

    def stays(step: StepRow) -> bool:
        if step["job"] in BY_DATASET:
            return step["key"] in dataset_ids
        if step["job"] in _JOBS_OF_A_RUN:
            return step["key"][:_ID] in run_ids
        return step["job"] != "compare" or not any(run_id in step["result"] for run_id in gone)

    if len(staying := list(filter(stays, steps))) < len(steps):
        lake.replace("steps", [pa.Table.from_pylist(staying, SCHEMAS["steps"])])
    for owner, keys in (("run_id", run_ids), ("dataset_id", dataset_ids)):
        for name in (name for name, table in CATALOGUE.items() if table.owner == owner):
            _delete_others(lake, name, owner, keys)
    for parent in (lake.root / "models", lake.checkpoints):
        for folder in list(parent.iterdir()) if parent.exists() else ():
            if folder.name[:_ID] not in run_ids:
                remove_folder(folder)


def _delete_others(lake: LakeStore, name: str, column: str, keys: Collection[str]) -> None:
    if (table := lake.table_if_any(name)) is not None:
        listed = ", ".join(f"'{key}'" for key in sorted(keys) if key.isalnum())
        table.delete(f"{column} NOT IN ({listed})" if listed else None)


def _size(lake: LakeStore) -> Size:
    stamps = [stamp for file, stamp in listing(lake.root).items() if "_delta_log" not in file.parts]
    return {"files": len(stamps), "bytes": sum(stamp.size for stamp in stamps)}
