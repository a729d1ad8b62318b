"""The clean job: old runs go if that is asked for, small files are joined, and unused files are deleted.

What goes is worked out from what stays, and records go before their data, so it can stop anywhere and be run again.
"""

from collections.abc import Collection
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TypedDict
from urllib.parse import unquote

import pyarrow as pa

from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore, StepRow, history, runs
from tailwise.jobs.lake.catalogue import BY_DATASET, CATALOGUE, INPUTS, SCHEMAS, TABLES
from tailwise.jobs.lake.datasets import datasets
from tailwise.jobs.lake.releases import baseline, newest, releases
from tailwise.pipelines.storage import in_store, listing, remove_folder

_JOBS_OF_A_RUN = ("start", "refit", "evaluate", "recommend", "rewrite", "gate", "sweep")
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
    """The runs that still pin a version of ``events`` with forgotten users in it."""


def clean(context: Context) -> CleanResult:
    """Remove old runs if that is asked for, join small files, and delete those that nothing reads."""
    lake, settings = context.lake, context.config.clean
    lake.check_exists()
    before, known = _size(lake), {row["run_id"] for row in runs.run_rows(lake)}
    with context.terminal.bar("clean"):
        if settings.keep_runs is not None:
            _keep_only(lake, _needed(lake, settings.keep_runs))
        kept = runs.run_rows(lake)
        for name, versions in _pins(lake, kept).items():
            if lake.version(name) is not None:
                _clean_table(lake, name, versions, settings.history_hours)
    forgot_at = _forgot_at(lake)
    return {
        "removed_runs": sorted(known - {row["run_id"] for row in kept}),
        "before": before,
        "after": _size(lake),
        "runs_from_before_forgetting": sorted(row["run_id"] for row in kept if row["events_version"] < forgot_at),
    }


def _clean_table(lake: LakeStore, name: str, versions: set[int], hours: int) -> None:
    pinned = history.pin(lake, name, versions) if versions else []
    table = lake.table(name)
    if name not in BY_DATASET.values():  # these are read at pinned versions, so joining would only copy
        table.optimize.compact()
    vacuum = partial(table.vacuum, hours, enforce_retention_duration=False, full=True, keep_versions=pinned or None)
    # It names files that it has deleted before too, and for those would add two commits to a quiet table every night.
    if {lake.root / name / unquote(file) for file in vacuum(dry_run=True)} & listing(lake.root / name).keys():
        vacuum(dry_run=False)
    history.trim(lake, name, pinned, hours)
    if not in_store(lake.root):
        _sweep(lake.root / name)


def _sweep(table: Path) -> None:
    """Remove what a vacuum leaves on a file system: Hadoop's checksums of deleted files, and empty partitions."""
    for path in sorted(table.rglob("*"), reverse=True):  # a folder comes after what it holds
        if path.match(".*.parquet.crc") and not path.with_name(path.stem[1:]).exists():
            path.unlink()
        elif "=" in path.name and path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _forgot_at(lake: LakeStore) -> int:
    """Give the version of ``events`` from which on no forgotten user is in it."""
    return max((int(step.result["events_version"]) for step in lake.steps("forget").values()), default=0)


def _needed(lake: LakeStore, newest_runs: int) -> set[str]:
    """Find the runs to keep: the newest, those of two releases and the gate, resumable ones, and what each needs."""
    rows = {row["run_id"]: row for row in reversed(runs.run_rows(lake))}
    latest, decided, forgot_at = lake.data_version("events"), releases(lake), _forgot_at(lake)
    done = [key for key, row in rows.items() if row["status"] == "done"]
    unfinished = {key for key in rows.keys() - done if rows[key]["events_version"] == latest}
    released = {row["run_id"] for status in ("current", "replaced") if (row := newest(decided, status))}
    kept = {*done[:newest_runs], *unfinished, *released} & rows.keys()
    # A baseline can stay the best for ever, so it must not keep forgotten users' events pinned.
    kept |= {key for key in done if key == baseline(decided) and rows[key]["events_version"] >= forgot_at}
    kept |= {parent for key, parent in runs.refits(lake).items() if key in kept} & rows.keys()
    kept |= {runs.first_stage_id(rows[key]) for key in kept}
    # A refit repeats its run's warm start.
    kept |= {start for key, start in runs.starts(lake).items() if key in kept and rows[key]["events_version"] == latest}
    return kept & rows.keys()


def _keep_only(lake: LakeStore, run_ids: set[str]) -> None:
    rows, steps = runs.run_rows(lake), lake.step_rows()
    gone = {row["run_id"] for row in rows} - run_ids
    change = lake.last_change("events")
    ingested = datetime.fromtimestamp(change["timestamp"] / 1000 if change else 0, UTC)
    dataset_ids = {row["dataset_id"] for row in rows if row["run_id"] in run_ids}
    dataset_ids |= {row["key"] for row in steps if row["job"] in BY_DATASET and row["finished_at"] >= ingested}
    dataset_ids |= _snapshots(lake)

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


def _snapshots(lake: LakeStore) -> set[str]:
    """Find the counts as of a date, which belong to no run."""
    return {key for key, dataset in datasets(lake).items() if "as_of" in dataset}


def _delete_others(lake: LakeStore, name: str, column: str, keys: Collection[str]) -> None:
    if (table := lake.table_if_any(name)) is not None:
        listed = ", ".join(f"'{key}'" for key in sorted(keys) if key.isalnum())
        table.delete(f"{column} NOT IN ({listed})" if listed else None)


def _pins(lake: LakeStore, kept: list[runs.RunRow]) -> dict[str, set[int]]:
    """Find the versions of each table that are still read: by a run, or by the next training."""
    pins = {name: {runs.versions_of(row)[name] for row in kept} for name in INPUTS}
    if (latest := lake.data_version("events")) is not None:
        pins["events"].add(latest)
    snapshots = _snapshots(lake)
    for job, name in BY_DATASET.items():
        pins[name] |= {step.result["version"] for key, step in lake.steps(job).items() if key not in snapshots}
    return {name: pins.get(name, set()) for name in TABLES}


def _size(lake: LakeStore) -> Size:
    stamps = [stamp for file, stamp in listing(lake.root).items() if "_delta_log" not in file.parts]
    return {"files": len(stamps), "bytes": sum(stamp.size for stamp in stamps)}
