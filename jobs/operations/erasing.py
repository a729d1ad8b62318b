"""Deleting the files that no table uses any more, and with them the last of forgotten users' rows."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore, Step, history, runs
from tailwise.jobs.lake.catalogue import BY_DATASET, CATALOGUE, INPUTS, TABLES
from tailwise.jobs.lake.datasets import datasets
from tailwise.pipelines.storage import in_store, listing

_DEADLINE = timedelta(days=28)
"""The first nightly command after so long erases a forgotten user's rows, whatever history is asked for."""
_HOUR = timedelta(hours=1)
_OF_USERS = [name for name, table in CATALOGUE.items() if table.by_user or name == "rejects"]


def delete_unused(lake: LakeStore, hours: int, of_users_only: bool = False) -> None:
    """Join small files, and delete those that have been out of use for so many hours and that no run pins."""
    forgettings, until = lake.steps("forget").values(), _last_forgetting(lake, hours * _HOUR)
    # No run reads its events again, so the first version without the forgotten users does as well.
    runs.pin_at_least(lake, "events", max((int(step.result["events_version"]) for step in forgettings), default=0))
    pins = _pins(lake, runs.run_rows(lake))

    def tidy(names: Iterable[str], scrubs: bool) -> None:
        for name in (name for name in names if lake.version(name) is not None):
            _clean_table(lake, name, pins[name], hours, scrubs)

    tidy(_OF_USERS, bool(forgettings))
    if until and not _is_erased(lake, until):
        lake.finish("erase", "forgotten", Step({}, {"until": until.isoformat()}))
    tidy(() if of_users_only else (name for name in TABLES if name not in _OF_USERS), False)


def erase_overdue(context: Context) -> None:
    """Delete the old versions that hold users who were forgotten before the deadline, if any are left."""
    lake, due = context.lake, _last_forgetting(context.lake, _DEADLINE)
    if due and not _is_erased(lake, due):
        with context.terminal.bar("erase"):
            delete_unused(lake, (datetime.now(UTC) - due) // _HOUR, of_users_only=True)


def snapshots(lake: LakeStore) -> set[str]:
    """Find the counts as of a date, which belong to no run."""
    return {key for key, dataset in datasets(lake).items() if "as_of" in dataset}


def _last_forgetting(lake: LakeStore, age: timedelta) -> datetime | None:
    """Find the end of the newest `forget` that is at least so old."""
    ends = (row["finished_at"] for row in lake.step_rows(job="forget"))
    return max((end for end in ends if end <= datetime.now(UTC) - age), default=None)


def _is_erased(lake: LakeStore, forgetting: datetime) -> bool:
    return any(datetime.fromisoformat(step.result["until"]) >= forgetting for step in lake.steps("erase").values())


def _clean_table(lake: LakeStore, name: str, versions: set[int], hours: int, scrubs: bool) -> None:
    pinned = history.keep(lake, name, versions, hours)
    table = lake.table(name)
    if name not in BY_DATASET.values():  # these are read at pinned versions, so joining would only copy
        table.optimize.compact()
    vacuum = partial(table.vacuum, hours, enforce_retention_duration=False, full=True, keep_versions=pinned or None)
    # It names files that it has deleted before too, and for those would add two commits to a quiet table every night.
    if {lake.root / name / unquote(file) for file in vacuum(dry_run=True)} & listing(lake.root / name).keys():
        vacuum(dry_run=False)
    history.trim(lake, name, pinned, hours, scrubs)
    if not in_store(lake.root):
        _sweep(lake.root / name)


def _sweep(table: Path) -> None:
    """Remove what a vacuum leaves on a file system: Hadoop's checksums of deleted files, and empty partitions."""
    for path in sorted(table.rglob("*"), reverse=True):  # a folder comes after what it holds
        if path.match(".*.parquet.crc") and not path.with_name(path.stem[1:]).exists():
            path.unlink()
        elif "=" in path.name and path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _pins(lake: LakeStore, kept: list[runs.RunRow]) -> dict[str, set[int]]:
    """Find the versions of each table that are still read: by a run, or by the next training."""
    pins = {name: {runs.versions_of(row)[name] for row in kept} for name in INPUTS}
    if (latest := lake.data_version("events")) is not None:
        pins["events"].add(latest)
    apart = snapshots(lake)
    for job, name in BY_DATASET.items():
        pins[name] |= {step.result["version"] for key, step in lake.steps(job).items() if key not in apart}
    return {name: pins.get(name, set()) for name in TABLES}
