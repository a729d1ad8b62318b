"""Writing a run's rows of a table from many workers: each writes its own Parquet, and the driver only commits."""

import json
import time
import uuid
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.transaction import AddAction

from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.catalogue import SCHEMAS
from tailwise.jobs.lake.locks import check_lease
from tailwise.pipelines.storage import write_whole


class Written(NamedTuple):
    """A file in a table's folder. No reader sees it before its commit, and `clean` removes one that never gets any."""

    path: str
    size: int
    rows: int


def write_part(lake: LakeStore, table: str, run_id: str, rows: pa.Table) -> list[Written]:
    """Write rows of a table that is partitioned by run. They need not hold the run's id."""
    if not len(rows):
        return []
    schema = pa.schema(column for column in SCHEMAS[table] if column.name != "run_id")
    pq.write_table(rows.select(schema.names).cast(schema), sink := pa.BufferOutputStream())
    path, content = f"run_id={run_id}/part-{uuid.uuid4()}.snappy.parquet", sink.getvalue().to_pybytes()
    write_whole(lake.root / table / path, content)
    return [Written(path, len(content), len(rows))]


def commit_parts(lake: LakeStore, table: str, run_id: str, files: Iterable[Written]) -> None:
    """In one commit, replace a run's rows by these files."""
    added = [
        AddAction(path, size, {"run_id": run_id}, int(1000 * time.time()), True, json.dumps({"numRecords": rows}))
        for path, size, rows in files
    ]
    found = lake.table_if_any(table)
    if found is None or set(SCHEMAS[table].names) - {column.name for column in found.schema().fields}:
        lake.replace(table, [], run_id="none")  # which makes the table, or gives it the columns of a later release
    check_lease(lake.root)
    found = lake.table(table)
    found.create_write_transaction(list(added), "overwrite", found.schema(), ["run_id"], [("run_id", "=", run_id)])
