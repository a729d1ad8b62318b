"""The lake without a JVM: where things lie, reading any table, and writing those that Spark does not."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import DeltaTable, write_deltalake
from filelock import FileLock, Timeout

from tailwise.jobs.errors import JobError
from tailwise.jobs.tables import SCHEMAS
from tailwise.pipelines.errors import InputError

FORMAT = 1
Record = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """A job that finished: what it was asked, and what it found."""

    settings: Record
    result: Record


@dataclass(frozen=True)
class Lake:
    root: Path

    @classmethod
    def at(cls, path: str | Path) -> "Lake":
        """Check a lake, which need not exist yet. Nothing is written."""
        if "://" in str(path):
            raise InputError(f"{path}: the lake must be on a local or mounted file system")
        lake = cls(Path(path).expanduser().resolve())
        nearest = next(place for place in (lake.root, *lake.root.parents) if place.exists())
        if not nearest.is_dir():
            raise InputError(f"the lake must be a folder, but {nearest} is a file")
        if lake._marker.exists() and (found := json.loads(lake._marker.read_text())["format"]) > FORMAT:
            raise InputError(f"{path} has lake format {found}; this Tailwise reads up to {FORMAT}, so upgrade it")
        return lake

    def create(self) -> None:
        if not self._marker.exists():
            self.root.mkdir(parents=True, exist_ok=True)
            self._marker.write_text(json.dumps({"format": FORMAT}) + "\n")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. The system frees the lock when its holder dies; no trace is left of an unused one."""
        new, file = not self.root.exists(), self.root / ".lock"
        try:
            held = FileLock(file).acquire(blocking=False)
        except Timeout:
            raise JobError(f"another command is writing to {self.root}; try again when it has ended") from None
        except OSError as error:
            raise InputError(f"cannot write to the lake {self.root}: {error.strerror}") from error
        try:
            with held:
                yield
        finally:
            if new and not self._marker.exists():
                file.unlink(missing_ok=True)
                with suppress(OSError):
                    self.root.rmdir()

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
        """None for a table that does not exist."""
        path = self.path(table)
        return DeltaTable(path).version() if Path(path).is_dir() and DeltaTable.is_deltatable(path) else None

    def files(self, table: str, version: int | None = None) -> ds.Dataset:
        return DeltaTable(self.path(table), version=version).to_pyarrow_dataset()

    def read(self, table: str, version: int | None = None, **equal: str) -> pa.Table:
        """The rows whose columns have the given values."""
        wanted = ds.scalar(True)
        for column, value in equal.items():
            wanted &= ds.field(column) == value
        return self.files(table, version).to_table(filter=wanted)

    def records(self, table: str, **equal: str) -> list[Record]:
        return [] if self.version(table) is None else self.read(table, None, **equal).to_pylist()

    def replace(self, table: str, pieces: Iterable[pa.Table], **key: str) -> None:
        """In one commit, replace the rows of a key by the pieces, which are streamed and need not hold the key."""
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
                predicate=predicate(**key),
                partition_by=["run_id"] if table in ("user_metrics", "recommendations") else None,
            )
        finally:
            if failures:  # deltalake would pass on only its text
                raise failures[0] from None

    def steps(self, job: str) -> dict[str, Step]:
        return {
            row["key"]: Step(json.loads(row["settings"]), json.loads(row["result"]))
            for row in self.records("steps", job=job)
        }

    def finish(self, job: str, key: str, step: Step) -> None:
        """Record a job as done. This comes last, so a job that dies is simply run again."""
        row = {
            "settings": json.dumps(step.settings),
            "result": json.dumps(step.result),
            "finished_at": datetime.now(UTC),
        }
        self.replace("steps", [pa.Table.from_pylist([row])], job=job, key=key)


def predicate(**equal: str) -> str:
    """SQL for both engines. Values are our own ids and job names, never a user's text."""
    if not all(value.isalnum() for value in equal.values()):
        raise ValueError(f"not an id: {equal}")
    return " AND ".join(f"`{column}` = '{value}'" for column, value in equal.items())
