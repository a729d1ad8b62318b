"""The nights table: a lake's figures night by night, which outlast its runs."""

import json

from tailwise.jobs.lake import LakeStore, Record

_COLUMNS = {
    "accuracy": ("NDCG", ".4f"),
    "like_rate": ("Liked", ".1%"),
    "average_popularity": ("Popularity", ",.1f"),
    "gini": ("Gini", ".3f"),
    "coverage": ("Coverage", ".0%"),
    "cold_share": ("Cold", ".1%"),
}


def nights(lake: LakeStore) -> list[Record]:
    """List the nights, oldest first, with times as ISO text and ``seconds`` by job."""
    rows = sorted(lake.records("nights"), key=lambda row: row["finished_at"])
    times = ("finished_at", "last_event")
    return [
        row | {name: row[name] and row[name].isoformat() for name in times} | {"seconds": json.loads(row["seconds"])}
        for row in rows
    ]


def night_grid(rows: list[Record]) -> tuple[list[str], list[list[str]]]:
    """Give the headings and rows of a table of nights. A figure that no night has is left out."""
    shown = {name: both for name, both in _COLUMNS.items() if any(row[name] is not None for row in rows)}
    cells = [
        [
            row["finished_at"][:16].replace("T", " "),
            *("" if row[name] is None else format(row[name], form) for name, (_, form) in shown.items()),
            f"{sum(row['seconds'].values()):,.0f}",
        ]
        for row in rows
    ]
    return ["Night, UTC", *(heading for heading, _ in shown.values()), "Seconds"], cells
