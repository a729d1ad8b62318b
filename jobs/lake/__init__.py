"""The lake without a JVM: where things lie, reading any table, and writing those that Spark does not."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, TypedDict, cast

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import TableNotFoundError

from tailwise.jobs.config.operations import LockSettings
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.lake import upgrade
from tailwise.jobs.lake.catalogue import BY_RUN, SCHEMAS
from tailwise.jobs.lake.locks import check_lease, file_lock, lease
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import in_store, path_of, remove_folder, resolved, s3_endpoint, write_whole

FORMAT = 1
_log = logging.getLogger("tailwise")
_THREADS = "TOKIO_WORKER_THREADS"
_UPKEEP = ("OPTIMIZE", "VACUUM", "SET TBLPROPERTIES")
_FEW_COMMITS = 8
_UNUSABLE = re.compile(r"[][|\\]|%[0-9a-fA-F]{2}")
Record = dict[str, Any]
"""A raw row of a Delta table, or a JSON object in one of its cells. Whoever knows its fields gives it a type."""


class StepRow(TypedDict):
    """A row of ``steps``, with its settings and its result as JSON."""

    job: str
    key: str
    settings: str
    result: str
    finished_at: datetime
    seconds: float | None


@dataclass(frozen=True)
class Step:
    """A job that finished: what it was asked, and what it found."""

    settings: Tree
    result: Record
    seconds: float | None = field(default=None, compare=False)


@dataclass(frozen=True)
class LakeStore:
    """A folder of Delta tables and models."""

    root: Path

    @classmethod
    def at(cls, path: str | Path) -> "LakeStore":
        """Check a lake, which need not exist yet. Nothing is written."""
        lake = cls(resolved(path_of(path)))
        if not in_store(lake.root):
            nearest = next(folder for folder in (lake.root, *lake.root.parents) if folder.exists())
            if not nearest.is_dir():
                raise InputError(f"the lake must be a folder, but {nearest} is a file")
        if lake.exists and (found := json.loads(lake._marker.read_text())["format"]) > FORMAT:
            raise InputError(f"{path} has lake format {found}; this Tailwise reads up to {FORMAT}, so upgrade it")
        return lake

    @property
    def exists(self) -> bool:
        return self._marker.exists()

    def check_exists(self) -> None:
        if not self.exists:
            raise InputError(f"there is no lake at {self.root}; `tailwise ingest` makes one")

    def create(self) -> None:
        if not self.exists:
            write_whole(self._marker, json.dumps({"format": FORMAT}).encode() + b"\n")

    @contextmanager
    def locked(
        self,
        settings: LockSettings | None = None,
        say: Callable[[str], None] = _log.error,
        exits: bool = True,
    ) -> Iterator[None]:
        """Keep other writers out. A folder that was made only for the lock is removed with it.

        A writer that loses its lease ends its process, or without ``exits`` has its next write refused.
        """
        if not in_store(self.root) and (odd := _UNUSABLE.search(str(self.root))):
            raise InputError(f"deltalake cannot write below a path with {odd[0]} in it; put the lake elsewhere")
        settings, new = settings or LockSettings(), not in_store(self.root) and not self.root.exists()
        with lease(self.root, settings, say, exits) if in_store(self.root) else file_lock(self.root, settings):
            try:
                yield
            finally:
                remove_folder(self.scratch)  # also what a writer that died left there
                if new and not self.exists:
                    (self.root / ".lock").unlink(missing_ok=True)
                    with suppress(OSError):
                        self.root.rmdir()

    @property
    def scratch(self) -> Path:
        """What the writer's processes share while it runs."""
        return self.root / ".tailwise-scratch"

    @property
    def _marker(self) -> Path:
        return self.root / "tailwise.json"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def tuning(self) -> Path:
        return self.root / "tuning"

    def model(self, run_id: str) -> Path:
        return self.root / "models" / run_id

    def path(self, table: str) -> str:
        return str(self.root / table)

    def version(self, table: str) -> int | None:
        """Give the table's latest version, or None if it does not exist."""
        found = self.table_if_any(table)
        return None if found is None else found.version()

    def table(self, table: str, version: int | None = None) -> DeltaTable:
        return delta_table(self.root / table, version)

    def table_if_any(self, table: str) -> DeltaTable | None:
        """Open a table, if it exists. A first write that died leaves a folder, but no table."""
        if not (self.root / table / "_delta_log").exists():
            return None
        try:
            return self.table(table)
        except TableNotFoundError:
            return None

    def last_change(self, table: str) -> Record | None:
        """Find the newest commit that changed the table's rows. Its ``version`` stays the same after `clean`."""
        found = self.table_if_any(table)
        commits = () if found is None else (commit for limit in (_FEW_COMMITS, None) for commit in found.history(limit))
        return next((commit for commit in commits if not commit["operation"].startswith(_UPKEEP)), None)

    def data_version(self, table: str) -> int | None:
        change = self.last_change(table)
        return None if change is None else int(change["version"])

    def files(self, table: str, version: int | None = None) -> ds.Dataset:
        return self.table(table, version).to_pyarrow_dataset()

    def read(self, table: str, version: int | None = None, **equal: str) -> pa.Table:
        """Read the rows whose columns have the given values. A column that is newer than the table is null."""
        return _rows(table, self.table(table, version), equal)

    def records(self, table: str, **equal: str) -> list[Record]:
        """Read the same rows as dicts, in today's format. A table that does not exist has none."""
        found = self.table_if_any(table)
        rows = [] if found is None else _rows(table, found, equal).to_pylist()
        return [row | {"config": upgrade.config(row["config"])} for row in rows] if table == "runs" else rows

    def replace(self, table: str, pieces: Iterable[pa.Table], **key: str) -> None:
        """In one commit, replace the rows of a key by the pieces, which are streamed and need not hold the key.

        With no key, they replace the whole table.
        """
        check_lease(self.root)
        schema = SCHEMAS[table]
        failures: list[BaseException] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                for piece in pieces:
                    for column, value in key.items():
                        piece = piece.append_column(column, pa.repeat(value, len(piece)))
                    yield from piece.select(schema.names).cast(schema).to_batches()
            except BaseException as failure:
                failures.append(failure)
                raise

        try:
            write_deltalake(
                self.path(table),
                pa.RecordBatchReader.from_batches(schema, batches()),
                mode="overwrite",
                schema_mode="merge",
                predicate=predicate(**key) or None,
                partition_by=["run_id"] if table in BY_RUN else None,
                storage_options=_storage_options(),
            )
        finally:
            if failures:  # deltalake would pass on only its text
                raise failures[0] from None

    def holding(self, column: str, values: list[str], *tables: str) -> set[str]:
        """Find those of some values that any of these tables has in a column."""
        wanted = ds.field(column).isin(pa.array(values, pa.string()))
        there = (found.to_pyarrow_dataset() for found in map(self.table_if_any, tables) if found is not None)
        return {value for files in there for value in files.to_table([column], wanted)[column].unique().to_pylist()}

    def delete(self, table: str, values: pa.Table, **key: str) -> None:
        """In one commit, delete the rows of a key that have any of a column's ``values``."""
        check_lease(self.root)
        if (found := self.table_if_any(table)) is not None:
            (column,) = values.column_names
            match = f"stored.{column} = given.{column} AND {predicate(**key)}"
            found.merge(values, match, "given", "stored").when_matched_delete().execute()

    def step_rows(self, job: str | None = None) -> list[StepRow]:
        """List the rows of ``steps``, or those of one job, oldest first."""
        rows = cast(list[StepRow], upgrade.step_rows(self.records("steps")))
        return sorted((row for row in rows if job in (None, row["job"])), key=lambda row: row["finished_at"])

    def steps(self, job: str) -> dict[str, Step]:
        """Give a job's finished steps by their keys, oldest first."""
        steps = {
            row["key"]: Step(json.loads(row["settings"]), json.loads(row["result"]), row["seconds"])
            for row in self.step_rows(job=job)
        }
        return {key: self.upgraded(job, key, step) for key, step in steps.items()}

    def upgraded(self, job: str, key: str, step: Step) -> Step:
        """Fill in the fields that a step of an earlier release lacks."""
        upgrade.step(job, step.settings, step.result, lambda: self.records("runs", run_id=key)[0]["dataset_id"])
        return step

    def finish(self, job: str, key: str, step: Step) -> None:
        """Record a job as done. This comes last, so a job that dies is simply run again."""
        row = {
            "settings": json.dumps(step.settings),
            "result": json.dumps(step.result),
            "finished_at": datetime.now(UTC),
            "seconds": step.seconds,
        }
        self.replace("steps", [pa.Table.from_pylist([row])], job=job, key=key)

    def reopen(self, job: str, key: str) -> None:
        """Mark a job as not done before its result is replaced, so that half of a new result never counts."""
        self.replace("steps", [], job=job, key=key)


def _rows(name: str, table: DeltaTable, equal: dict[str, str]) -> pa.Table:
    wanted = ds.scalar(True)
    for column, value in equal.items():
        wanted &= ds.field(column) == value
    return upgrade.columns(name, table.to_pyarrow_dataset().to_table(filter=wanted))


def delta_table(folder: Path, version: int | None = None) -> DeltaTable:
    return DeltaTable(str(folder), version=version, storage_options=_storage_options())


@cache
def _start_deltalake() -> None:
    """Start deltalake's threads, of which one core would get one. A write holds that while its pieces read the lake."""
    if _THREADS not in os.environ:
        os.environ[_THREADS] = str(max(os.cpu_count() or 1, 2))
        try:
            DeltaTable.is_deltatable("memory:///")
        finally:
            del os.environ[_THREADS]


def _storage_options() -> dict[str, str]:
    _start_deltalake()
    return {"allow_http": "true"} if (s3_endpoint() or "").startswith("http://") else {}


def predicate(**equal: str) -> str:
    """Write a condition in SQL for both engines. Values are our own ids and job names, never a user's text."""
    if not all(value.isalnum() for value in equal.values()):
        raise ValueError(f"not an id: {equal}")
    return " AND ".join(f"`{column}` = '{value}'" for column, value in equal.items())
