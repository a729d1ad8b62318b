"""Whether two lakes hold the same results."""

import math

from tailwise.jobs.lake import LakeStore, Record
from tailwise.jobs.lake.catalogue import TABLES

_CIRCUMSTANCES = ("source", "ingest_id", "updated_at", "decided_at", "forgotten_at", "finished_at", "seconds", "checks")


def differing_tables(first: LakeStore, second: LakeStore) -> list[str]:
    """Apart from times, paths and version numbers. Numbers may differ as sums in another order do."""
    return [name for name in TABLES if name != "steps" and not _same(_rows(first, name), _rows(second, name))]


def _rows(lake: LakeStore, table: str) -> list[Record]:
    rows = [
        {name: value for name, value in row.items() if name not in _CIRCUMSTANCES and not name.endswith("_version")}
        for row in lake.records(table)
    ]
    return sorted(rows, key=lambda row: repr([value for value in row.values() if not isinstance(value, float)]))


def _same(first: list[Record], second: list[Record]) -> bool:
    return len(first) == len(second) and all(
        value == b[name] or (isinstance(value, float) and math.isclose(value, b[name] or 0, rel_tol=1e-9))
        for a, b in zip(first, second, strict=True)
        for name, value in a.items()
    )
