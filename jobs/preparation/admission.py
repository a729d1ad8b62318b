"""What every input with users goes through on its way into a lake: its ids get the lake's spelling, such as
``17850.0``, and forgotten users' rows are left out.
"""

from typing import NamedTuple

from pyspark.sql import DataFrame

from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.deliveries import EVENTS
from tailwise.jobs.lake.spark_tables import SparkTables
from tailwise.pipelines.events import less_forgotten, less_their_rejects
from tailwise.pipelines.logs.cells import float_twins, respelt
from tailwise.pipelines.logs.layout import LogLayout
from tailwise.pipelines.logs.notes import on_float_id
from tailwise.pipelines.logs.refusal import RowCounts
from tailwise.pipelines.materializing import materialize


class Admitted(NamedTuple):
    """An input's rows, less those of forgotten users."""

    rows: DataFrame
    notes: list[str]
    forgotten: int
    """How many rows were left out."""


def admitted(rows: DataFrame, counts: RowCounts, layout: LogLayout, lake: LakeStore, tables: SparkTables) -> Admitted:
    """Admit parsed rows. A forgotten user's count again only if their time is after the forgetting."""
    floats = any(each.float_ids for each in EVENTS.standing(lake).values())  # or from before that was recorded
    rows, notes = _as_the_lake_spells(rows, layout, lake, tables) if floats else (rows, [])
    if (forgotten := tables.read_if_any("forgotten")) is None:
        return Admitted(rows, notes, 0)
    rows = less_forgotten(rows, forgotten, "user" in layout.numbers and floats)
    rows = less_their_rejects(rows, forgotten) if counts.reasons and "position" in rows.columns else rows
    return Admitted(rows, notes, counts.good + sum(counts.reasons.values()) - rows.count())


def _as_the_lake_spells(
    rows: DataFrame, layout: LogLayout, lake: LakeStore, tables: SparkTables
) -> tuple[DataFrame, list[str]]:
    """Give ids that were read as numbers the lake's spelling. Text stays as it is, with a note if it has a twin."""
    notes: list[str] = []
    withdrawn = any(each.withdrawn for each in EVENTS.deliveries(lake).values())
    for kind in ("user", "item"):
        column = f"{kind}_id"
        if (known := tables.read_if_any(f"{kind}s")) is None:
            continue
        if withdrawn:  # a withdrawal leaves its ids their indices
            known = known.join(tables.read("events"), column, "left_semi")
        twins = materialize(float_twins(known, column))
        if twins.isEmpty():
            continue
        if kind in layout.numbers:
            rows = respelt(rows, twins, column)
        else:
            notes += [on_float_id(spelt) for (spelt,) in twins.join(rows, column, "left_semi").select("spelt").take(1)]
    return rows, notes[:1]
