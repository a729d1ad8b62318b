"""Keeping one id for a whole number that a lake holds as a float is written, such as ``17850.0``."""

from pyspark.sql import DataFrame

from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.deliveries import EVENTS
from tailwise.jobs.lake.spark_tables import SparkTables
from tailwise.pipelines.logs.cells import float_twins, respelt
from tailwise.pipelines.logs.layout import LogLayout
from tailwise.pipelines.logs.notes import on_float_id
from tailwise.pipelines.materializing import materialize


def may_hold_floats(lake: LakeStore) -> bool:
    """Whether a delivery has brought such ids, or was made before that was recorded."""
    return any(each.float_ids for each in EVENTS.standing(lake).values())


def as_the_lake_spells(
    rows: DataFrame, layout: LogLayout, lake: LakeStore, tables: SparkTables
) -> tuple[DataFrame, list[str]]:
    """Give ids that were read as numbers the lake's spelling. Text stays as it is, with a note if it has a twin."""
    notes: list[str] = []
    if not may_hold_floats(lake):
        return rows, notes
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
