"""The nights table: a lake's figures night by night, which outlast its runs."""

import json
from datetime import datetime
from typing import TypedDict, cast

import pyarrow as pa

from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.catalogue import SCHEMAS

_COLUMNS = {
    "accuracy": ("NDCG", ".4f"),
    "like_rate": ("Liked", ".1%"),
    "items_hit": ("Items hit", ",.0f"),
    "average_popularity": ("Popularity", ",.1f"),
    "gini": ("Gini", ".3f"),
    "coverage": ("Coverage", ".0%"),
    "cold_share": ("Cold", ".1%"),
}


class Night(TypedDict):
    """One night's figures on test. Times are ISO text, and a figure that was not measured is None."""

    run_id: str
    model: str
    finished_at: str
    last_event: str | None
    events: int
    k: int | None
    accuracy: float | None
    bestseller_accuracy: float | None
    like_rate: float | None
    average_popularity: float | None
    gini: float | None
    coverage: float | None
    cold_share: float | None
    items_hit: float | None
    hits_outside_head: float | None
    hit_gini: float | None
    seconds: dict[str, float]
    """How long each job took."""


def nights(lake: LakeStore) -> list[Night]:
    """List the nights, oldest first."""
    rows = sorted(lake.records("nights"), key=lambda row: row["finished_at"])
    for row in rows:
        row |= {name: row[name] and row[name].isoformat() for name in ("finished_at", "last_event")}
        row["seconds"] = json.loads(row["seconds"])
    return cast(list[Night], rows)


def store_night(lake: LakeStore, night: Night) -> None:
    """Add a night to the table."""
    times = {"finished_at": night["finished_at"], "last_event": night["last_event"]}
    row = {**night, "seconds": json.dumps(night["seconds"])}
    row |= {name: text and datetime.fromisoformat(text) for name, text in times.items()}
    lake.replace("nights", [pa.Table.from_pylist([row], SCHEMAS["nights"].remove(0))], run_id=night["run_id"])


def night_grid(rows: list[Night]) -> tuple[list[str], list[list[str]]]:
    """Give the headings and rows of a table of nights. A figure that no night has is left out."""
    shown = {name: both for name, both in _COLUMNS.items() if any(row.get(name) is not None for row in rows)}
    cells = [
        [
            row["finished_at"][:16].replace("T", " "),
            *("" if row.get(name) is None else format(row.get(name), form) for name, (_, form) in shown.items()),
            f"{sum(row['seconds'].values()):,.0f}",
        ]
        for row in rows
    ]
    return ["Night, UTC", *(heading for heading, _ in shown.values()), "Seconds"], cells
