"""The runs table: finding a run, and recording how it stands."""

import json
from datetime import UTC, datetime
from typing import TypedDict, cast

import pyarrow as pa

from tailwise.jobs.config import Config, load_config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.lake import LakeStore, Record, ids
from tailwise.jobs.lake.catalogue import INPUTS
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.pipelines.errors import InputError

OUTCOME = ("epochs", "best_epoch", "knob", "validation")


class RunRow(TypedDict):
    """A row of ``runs``: one training, the versions of the tables that it read, and its outcome once it is done."""

    run_id: str
    dataset_id: str
    status: str
    config: str
    """As JSON."""
    events_version: int
    item_popularity_version: int
    propensities_version: int
    sequences_version: int
    epochs: int
    best_epoch: int
    knob: float
    validation: float
    updated_at: datetime


def run_rows(lake: LakeStore, **equal: str) -> list[RunRow]:
    """List the runs whose columns have the given values, oldest first."""
    return sorted(cast(list[RunRow], lake.records("runs", **equal)), key=lambda row: row["updated_at"])


def versions_of(row: RunRow) -> dict[str, int]:
    """Give the version that a run pins of each table that it reads."""
    return {table: cast(Record, row)[f"{table}_version"] for table in INPUTS}


def pin_at_least(lake: LakeStore, table: str, version: int) -> None:
    """Move the runs that pin an earlier version of a table on to this one, so that the earlier ones can go."""
    column = f"{table}_version"
    if any(versions_of(row)[table] < version for row in run_rows(lake)):
        rows = lake.read("runs").to_pylist()  # with their configs as they were stored
        lake.replace("runs", [pa.Table.from_pylist([row | {column: max(row[column], version)} for row in rows])])


def find_run(lake: LakeStore, run_id: str) -> RunRow | None:
    return next(iter(run_rows(lake, run_id=run_id)), None)


def finished_run(lake: LakeStore, run_id: str, missing: str) -> RunRow:
    """Find a run that is done, or refuse with a message that starts with ``missing``."""
    row = find_run(lake, run_id)
    if row is None or row["status"] != "done":
        done = run_rows(lake, status="done")
        others = f", or give --run with a finished one (latest: {done[-1]['run_id']})" if done else ""
        raise InputError(f"{missing}; run `tailwise train` first{others}")
    return row


def config_of(row: RunRow) -> Config:
    return load_config(base=json.loads(row["config"]))


def stored_config(lake: LakeStore, run_id: str | None) -> Tree | None:
    """Give the config of the finished run that a user has named, if they have."""
    return json.loads(finished_run(lake, run_id, f"there is no finished run {run_id}")["config"]) if run_id else None


def first_stage(lake: LakeStore, run_id: str) -> RunRow:
    """Find the run whose weights this one has: itself, unless it took another over."""
    row = finished_run(lake, run_id, f"there is no finished run {run_id}")
    if not config_of(row).model.takes_over:
        return row
    return finished_run(lake, first_stage_id(row), f"the model under run {run_id} is gone")


def first_stage_id(row: RunRow) -> str:
    return ids.run_id(config_of(row).before_reranking(), row["dataset_id"])


def starts(lake: LakeStore) -> dict[str, str]:
    """Map each run that had a warm start to the run that it started from."""
    return {key: step.result["from"] for key, step in lake.steps("start").items() if step.result["from"]}


def refits(lake: LakeStore) -> dict[str, str]:
    """Map each refit to the evaluated run that it repeats."""
    return {key: step.result["of"] for key, step in lake.steps("refit").items()}


def record(run: RunInputs, status: str, outcome: Record | None = None) -> None:
    row: Record = {"dataset_id": run.dataset_id, "status": status, "config": json.dumps(run.config.portable())}
    row |= {f"{table}_version": version for table, version in run.versions.items()}
    rows = pa.Table.from_pylist([row | (outcome or dict.fromkeys(OUTCOME)) | {"updated_at": datetime.now(UTC)}])
    run.lake.replace("runs", [rows], run_id=run.run_id)
