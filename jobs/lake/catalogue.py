"""Every table of a lake: its columns, who writes it, and whose its rows are. docs/lake.md explains the columns.

A table can gain columns, which are null in the rows from before. None may lose or change one.
"""

from dataclasses import dataclass
from typing import Literal, get_args

import pyarrow as pa

from tailwise.pipelines import schemas
from tailwise.pipelines.schemas import Schema
from tailwise.recmodels.data.attributes import ROWS
from tailwise.recmodels.settings.evaluation import AccuracyMetric


@dataclass(frozen=True)
class TableSpec:
    """One table of the lake."""

    columns: pa.Schema | Schema
    """Arrow's types if deltalake writes the table, and Spark's if Spark does. Two engines never write one table."""
    by_user: bool = False
    """Whether a row belongs to the user in its ``user_id``, and goes when they are forgotten."""
    owner: Literal["run_id", "dataset_id"] | None = None
    """The column that names what a row was made for. The row goes when `clean` removes that."""
    partitioned: bool = False
    """Whether each owner has files of its own."""
    job: str | None = None
    """For a table of datasets, the job that writes it."""


_TEXT, _TIME = pa.string(), pa.timestamp("us", "UTC")
INPUTS = ("events", "item_popularity", "propensities", "sequences")
"""The tables whose versions a run pins."""
NIGHT_FIGURES = (
    "accuracy",
    "bestseller_accuracy",
    "like_rate",
    "average_popularity",
    "gini",
    "coverage",
    "cold_share",
    "items_hit",
    "hits_outside_head",
    "hit_gini",
)

_RANKED = pa.schema({"run_id": _TEXT, "user_id": _TEXT, "rank": pa.int32(), "item_id": _TEXT, "score": pa.float64()})
_LISTED = pa.schema([*_RANKED, ("explored", pa.bool_()), ("probability", pa.float64())])
_STEPS = pa.schema(
    dict.fromkeys(("job", "key", "settings", "result"), _TEXT) | {"finished_at": _TIME, "seconds": pa.float64()}
)
_NIGHTS = pa.schema(
    {"run_id": _TEXT, "model": _TEXT, "finished_at": _TIME, "last_event": _TIME, "events": pa.int64(), "k": pa.int32()}
    | dict.fromkeys(NIGHT_FIGURES, pa.float64())
    | {"seconds": _TEXT}
)
_RUNS = pa.schema(
    {"run_id": _TEXT, "dataset_id": _TEXT, "status": _TEXT, "config": _TEXT}
    | {f"{table}_version": pa.int64() for table in INPUTS}
    | {"epochs": pa.int32(), "best_epoch": pa.int32(), "knob": pa.float64(), "validation": pa.float64()}
    | {"updated_at": _TIME}
)
_METRICS = pa.schema(
    dict.fromkeys(("run_id", "split", "candidates", "weighting", "group", "metric"), _TEXT)
    | {"k": pa.int32(), "value": pa.float64(), "users": pa.int64()}
)
_USER_METRICS = pa.schema(
    dict.fromkeys(("run_id", "split", "candidates", "weighting", "user_id"), _TEXT)
    | {"k": pa.int32()}
    | dict.fromkeys(("weight", *get_args(AccuracyMetric), "pru", "average_popularity", "tail_share"), pa.float64())
)
_FALLBACK = pa.schema({"run_id": _TEXT, "rank": pa.int32(), "item_id": _TEXT, "score": pa.float64()})
_SIMILAR_ITEMS = pa.schema(
    {"run_id": _TEXT, "item_id": _TEXT, "rank": pa.int32(), "similar_item_id": _TEXT, "score": pa.float64()}
)
_PLACED = pa.schema([*_RANKED, ("placement", _TEXT), ("for_item_id", _TEXT)])
_RELEASES = pa.schema(
    {"release": pa.int64()}
    | dict.fromkeys(("status", "run_id", "evaluated_run_id", "checks"), _TEXT)
    | {"decided_at": _TIME, "settings": _TEXT, "share": pa.float64(), "test": pa.int64()}
)
_SERVED = pa.schema(
    {"batch": _TEXT, "list_id": _TEXT, "time": _TIME, "user_id": _TEXT, "release": pa.int64(), "run_id": _TEXT}
    | {"test": pa.int64(), "arm": _TEXT, "placement": _TEXT}
    | {"item_ids": pa.list_(_TEXT), "propensities": pa.list_(pa.float64())}
)

CATALOGUE = {
    "events": TableSpec(schemas.EVENTS, by_user=True),
    "item_popularity": TableSpec(schemas.ITEM_POPULARITY, owner="dataset_id", partitioned=True, job="popularity"),
    "propensities": TableSpec(schemas.PROPENSITIES, owner="dataset_id", partitioned=True, job="propensities"),
    "sequences": TableSpec(schemas.SEQUENCES, by_user=True, owner="dataset_id", partitioned=True, job="shards"),
    "impressions": TableSpec(schemas.IMPRESSIONS, by_user=True),
    "random_impressions": TableSpec(schemas.IMPRESSIONS, by_user=True),
    "rejects": TableSpec(schemas.REJECTS),
    "users": TableSpec(schemas.USERS, by_user=True),
    "items": TableSpec(schemas.ITEMS),
    "daily_counts": TableSpec(schemas.DAILY_COUNTS),
    "daily_impressions": TableSpec(schemas.DAILY_COUNTS),
    "item_attributes": TableSpec(ROWS.set(0, pa.field("item_id", _TEXT))),
    "user_attributes": TableSpec(ROWS.set(0, pa.field("user_id", _TEXT)), by_user=True),
    "given_scores": TableSpec(schemas.GIVEN_SCORES, by_user=True),
    "steps": TableSpec(_STEPS),
    "runs": TableSpec(_RUNS, owner="run_id"),
    "metrics": TableSpec(_METRICS, owner="run_id"),
    "user_metrics": TableSpec(_USER_METRICS, by_user=True, owner="run_id", partitioned=True),
    "recommendations": TableSpec(_LISTED, by_user=True, owner="run_id", partitioned=True),
    "scores": TableSpec(_RANKED, by_user=True, owner="run_id", partitioned=True),
    "fallback": TableSpec(_FALLBACK, owner="run_id"),
    "similar_items": TableSpec(_SIMILAR_ITEMS, owner="run_id", partitioned=True),
    "placements": TableSpec(_PLACED, by_user=True, owner="run_id", partitioned=True),
    "audiences": TableSpec(_RANKED, by_user=True, owner="run_id", partitioned=True),
    "releases": TableSpec(_RELEASES),
    "served": TableSpec(_SERVED, by_user=True),
    "nights": TableSpec(_NIGHTS),
    "forgotten": TableSpec(pa.schema({"user_hash": _TEXT, "forgotten_at": _TIME})),
}
"""A table stands after those that it is made from."""

TABLES = tuple(CATALOGUE)
SCHEMAS = {name: table.columns for name, table in CATALOGUE.items() if isinstance(table.columns, pa.Schema)}
"""The columns of the tables that deltalake writes."""
BY_DATASET = {table.job: name for name, table in CATALOGUE.items() if table.job}
"""The tables that are partitioned by dataset, by the job that writes each."""
BY_RUN = tuple(name for name, table in CATALOGUE.items() if table.partitioned and table.owner == "run_id")
"""The large tables, which are partitioned by run."""
