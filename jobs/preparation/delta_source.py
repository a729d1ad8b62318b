"""What has happened to a source Delta table since a version that the lake read. Needs no Spark."""

import json
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tailwise.jobs.lake import Record, delta_table, ids


@dataclass(frozen=True)
class Changes:
    """What a Delta table has gained or lost between two versions."""

    appended: list[Path] | None
    """The Parquet files with the new rows. None if rows were also removed, or the files cannot be read alone."""
    overwritten: bool = False
    """As a whole."""
    doubt: str | None = None
    """Why it is not known whether rows that are gone were deleted, or were an earlier batch."""


def commit_mark(table: Path, version: int) -> str | None:
    """Identify a commit by its content, if the log still has it. A restored backup uses its number again."""
    try:
        return ids.digest(_commit(table, version))
    except FileNotFoundError:
        return None


def changes(table: Path, since: int, until: int, mark: str | None = None) -> Changes:
    """Find what changed between two versions, from the table's own log. Compaction is no change.

    ``mark`` is the one that the earlier version had when it was read.
    """
    if until < since or (mark and commit_mark(table, since) not in (mark, None)):
        return Changes(None, doubt="its history is no longer the one that was read, as after a restored backup")
    try:
        commits = {version: _commit(table, version) for version in range(since + 1, until + 1)}
    except FileNotFoundError:
        return Changes(None, doubt="its log no longer says what happened")
    actions = [action for commit in commits.values() for action in commit]
    removing = [version for version, commit in commits.items() if _changed(commit, "remove")]
    wholes = [version for version, commit in commits.items() if _overwrites(table, version, commit)]
    if wholes and removing and removing[-1] > wholes[-1]:
        return Changes(None, True, "it was overwritten, and then rows were deleted or updated")
    added = _changed(actions, "add")
    mapped = delta_table(table, until).metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
    files = [table / unquote(add["path"]) for add in added]
    plain = all(f"{name}=" in add["path"] for add in added for name in add["partitionValues"])
    if removing or mapped or not plain or any("metaData" in a for a in actions) or not all(f.exists() for f in files):
        return Changes(None, bool(wholes))
    return Changes(files)


def _commit(table: Path, version: int) -> list[Record]:
    text = (table / "_delta_log" / f"{version:020}.json").read_text(encoding="utf-8")
    return [json.loads(line) for line in text.split("\n") if line]


def _changed(actions: list[Record], kind: str) -> list[Record]:
    return [action[kind] for action in actions if kind in action and action[kind]["dataChange"]]


def _overwrites(table: Path, version: int, commit: list[Record]) -> bool:
    """Whether a commit replaced all rows. One that replaces only its own partitions calls itself the same."""
    about: Record = next((action["commitInfo"] for action in commit if "commitInfo" in action), {})
    parameters = about.get("operationParameters", {})
    whole = parameters.get("mode") == "Overwrite" and parameters.get("predicate") in (None, "[]")
    if not whole and "REPLACE TABLE" not in about.get("operation", ""):
        return False
    dynamic = str(parameters.get("isDynamicPartitionOverwrite")).lower() == "true"
    return not dynamic and delta_table(table, version).get_add_actions().num_rows == len(_changed(commit, "add"))
