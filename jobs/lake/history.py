"""A table's log, which Tailwise trims by what is still read, where Delta would go by age."""

import json
import re
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from tailwise.jobs.lake import LakeStore
from tailwise.pipelines.storage import listing, read_whole, write_whole

_EXPIRES = "delta.enableExpiredLogCleanup"
_REMEMBERS, _DELTAS_HOURS = "delta.deletedFileRetentionDuration", 168
_ENTRY = re.compile(r"\.?(\d{20})\.")
_NEVER_ASKED = ("rejects", "users", "items")
"""The tables whose last change nothing looks up. That commit quotes the least and greatest values that it removed."""


def keep(lake: LakeStore, name: str, versions: Collection[int], hours: int) -> list[int]:
    """Keep Delta from expiring pinned versions and those of the last ``hours``. Give the pinned ones that it still has.

    By itself it forgets after a week when a file was removed, and a vacuum then takes that file for an old orphan.
    """
    wanted = {_EXPIRES: "false"} if versions or hours > _DELTAS_HOURS else {}
    wanted |= {_REMEMBERS: f"interval {hours} hours"} if hours > _DELTAS_HOURS else {}
    if not wanted.items() <= (table := lake.table(name)).metadata().configuration.items():
        table.alter.set_table_properties(wanted)
    entries = _entries(lake, name)
    starts = (version for file, version in entries.items() if _is_checkpoint(file) or file.name == f"{0:020}.json")
    oldest = min(starts)
    return sorted(version for version in versions if version >= oldest)


def trim(lake: LakeStore, name: str, pinned: Iterable[int], hours: float, scrubs: bool) -> None:
    """Delete the log's entries from before the pinned versions, the last change, and the version of ``hours`` ago.

    If it ``scrubs``, the first commit that stays no longer quotes the least and greatest values of what it removed.
    """
    then = 1000 * (time.time() - 3600 * hours)
    older = (commit["version"] for commit in lake.table(name).history() if commit["timestamp"] <= then)
    last_change = [] if name in _NEVER_ASKED else [lake.data_version(name) or 0]
    first, entries = min([next(older, 0), *pinned, *last_change]), _entries(lake, name)
    if scrubs:
        _scrub(lake.root / name / "_delta_log" / f"{first:020}.json")
    if first <= min(entries.values()):
        return
    if not any(version == first and _is_checkpoint(file) for file, version in entries.items()):
        (lake.root / name / "_delta_log/._last_checkpoint.crc").unlink(missing_ok=True)  # Hadoop's, and soon wrong
        lake.table(name, first).create_checkpoint()
    for file in sorted((file for file in entries if entries[file] < first), key=entries.__getitem__):
        file.unlink()


def _scrub(commit: Path) -> None:
    """Take the statistics off a commit's removals. They are optional, and no reader needs them."""
    actions = [json.loads(line) for line in read_whole(commit).splitlines() if line] if commit.exists() else []
    if [action["remove"].pop("stats") for action in actions if action.get("remove", {}).get("stats")]:
        commit.with_name(f".{commit.name}.crc").unlink(missing_ok=True)  # Hadoop's
        write_whole(commit, "".join(json.dumps(action) + "\n" for action in actions).encode())


def _entries(lake: LakeStore, name: str) -> dict[Path, int]:
    """Find the log's commits, checkpoints and checksums, with the version of each."""
    files = listing(lake.root / name / "_delta_log")
    return {file: int(found[1]) for file in files if (found := _ENTRY.match(file.name))}


def _is_checkpoint(file: Path) -> bool:
    return ".checkpoint." in file.name and file.suffix == ".parquet"
