"""What has happened to a source Delta table since a version that the lake read. Needs no Spark."""

import json
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tailwise.jobs.lake import Record, delta_table


@dataclass(frozen=True)
class Changes:
    appended: list[Path] | None
    """The Parquet files with the new rows. None if rows were also removed, or the files cannot be read alone."""
    overwritten: bool = False
    """As a whole."""


def changes(table: Path, since: int, until: int) -> Changes:
    """Find what changed between two versions, from the table's own log. Compaction is no change."""
    try:
        commits = [
            (table / "_delta_log" / f"{version:020}.json").read_text() for version in range(since + 1, until + 1)
        ]
    except FileNotFoundError:
        return Changes(None)
    actions = [json.loads(line) for commit in commits for line in commit.splitlines() if line]
    added, removed = ([a[kind] for a in actions if kind in a and a[kind]["dataChange"]] for kind in ("add", "remove"))
    overwritten = any(_overwrites(action["commitInfo"]) for action in actions if "commitInfo" in action)
    mapped = delta_table(table, until).metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
    files = [table / unquote(add["path"]) for add in added]
    plain = all(f"{name}=" in add["path"] for add in added for name in add["partitionValues"])
    if removed or mapped or not plain or any("metaData" in a for a in actions) or not all(f.exists() for f in files):
        return Changes(None, overwritten)
    return Changes(files)


def _overwrites(commit: Record) -> bool:
    parameters = commit.get("operationParameters", {})
    whole = parameters.get("mode") == "Overwrite" and parameters.get("predicate") in (None, "[]")
    return whole or "REPLACE TABLE" in commit.get("operation", "")
