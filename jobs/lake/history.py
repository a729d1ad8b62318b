"""A table's log, which Tailwise trims by what is still read, where Delta would go by age."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

from tailwise.jobs.lake import LakeStore
from tailwise.pipelines.storage import listing

_EXPIRES = "delta.enableExpiredLogCleanup"
_ENTRY = re.compile(r"\.?(\d{20})\.")
_NEVER_ASKED = ("rejects", "users", "items")
"""The tables whose last change nothing looks up. That commit quotes the least and greatest values that it removed."""


def pin(lake: LakeStore, name: str, versions: Iterable[int]) -> list[int]:
    """Keep Delta from expiring a table's log, and give those of the versions that it has not expired already."""
    table, entries = lake.table(name), _entries(lake, name)
    if table.metadata().configuration.get(_EXPIRES) != "false":
        table.alter.set_table_properties({_EXPIRES: "false"})
    starts = (version for file, version in entries.items() if _is_checkpoint(file) or file.name == f"{0:020}.json")
    oldest = min(starts)
    return sorted(version for version in versions if version >= oldest)


def trim(lake: LakeStore, name: str, pinned: Iterable[int], hours: float) -> None:
    """Delete the log's entries from before the pinned versions, the last change, and the version of ``hours`` ago."""
    then = 1000 * (time.time() - 3600 * hours)
    older = (commit["version"] for commit in lake.table(name).history() if commit["timestamp"] <= then)
    last_change = [] if name in _NEVER_ASKED else [lake.data_version(name) or 0]
    first, entries = min([next(older, 0), *pinned, *last_change]), _entries(lake, name)
    if first <= min(entries.values()):
        return
    if not any(version == first and _is_checkpoint(file) for file, version in entries.items()):
        (lake.root / name / "_delta_log/._last_checkpoint.crc").unlink(missing_ok=True)  # Hadoop's, and soon wrong
        lake.table(name, first).create_checkpoint()
    for file in sorted((file for file in entries if entries[file] < first), key=entries.__getitem__):
        file.unlink()


def _entries(lake: LakeStore, name: str) -> dict[Path, int]:
    """Find the log's commits, checkpoints and checksums, with the version of each."""
    files = listing(lake.root / name / "_delta_log")
    return {file: int(found[1]) for file in files if (found := _ENTRY.match(file.name))}


def _is_checkpoint(file: Path) -> bool:
    return ".checkpoint." in file.name and file.suffix == ".parquet"
