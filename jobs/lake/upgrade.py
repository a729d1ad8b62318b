"""Bringing what earlier releases stored up to today's format, as it is read. Nothing is written back.

Model folders are upgraded in ``recmodels.models``.
"""

import json
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tailwise.jobs.config.trees import Tree, merged
from tailwise.jobs.lake.catalogue import SCHEMAS
from tailwise.pipelines import schemas

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

EARLIER_DEFAULTS: Tree = {
    "model": {"windows": "last", "normalise_weights": False, "sampler": "uniform", "macr": {"alpha": 0.001}},
    "train": {"catalogue": "all", "guard": None, "refit": False},
    "evaluate": {"new_users": False},
    "compare": {"rule": "least_bias"},
}
"""Where the first release acted otherwise than today's defaults do. Its ids and its stored configs mean these."""

_LOGS = {"events": schemas.EVENTS, "impressions": schemas.IMPRESSIONS, "random_impressions": schemas.IMPRESSIONS}
_DATES = ("first_time", "held_out_from", "validation_from", "test_from", "last_time")


def columns(table: str, rows: pa.Table) -> pa.Table:
    """Add the columns that are newer than a table, as nulls."""
    for known in SCHEMAS.get(table, ()):
        if known.name not in rows.column_names:
            rows = rows.append_column(known, pa.nulls(len(rows), known.type))
    return rows


def spark_columns(table: str, rows: "DataFrame") -> "DataFrame":
    """Do the same for a log's table that Spark reads."""
    schema = _LOGS.get(table, {})
    return schemas.widened(rows, schema) if schema.keys() - rows.columns else rows


def config(stored: str) -> str:
    """Give a run's config, as JSON, the defaults under which it was stored."""
    tree = json.loads(stored)
    return json.dumps(merged(EARLIER_DEFAULTS, tree)) if _of_first_release(tree) else stored


def default_model(stored_configs: Iterable[str]) -> Tree | None:
    """Give the settings of SASRec with DCR, if the first release trained that, its default, in one of these runs."""
    models = (tree["model"] for tree in map(json.loads, stored_configs) if _of_first_release(tree))
    return {"model": {}} if any((each["backbone"], each["method"]) == ("sasrec", "dcr") for each in models) else None


def step(job: str, settings: Tree, result: dict[str, Any], run_dataset: Callable[[], str]) -> None:
    """Fill in the fields that are newer than a step. ``run_dataset`` looks up the dataset of the step's run."""
    if job in ("ingest", "impressions"):
        result.update({"turn": -1, "as_before": "turn" not in result, "float_ids": True} | result)
    elif job == "popularity" and "as_of" not in result:
        result.update(dict.fromkeys((*_DATES, "basis")) | result)
        result["dropped"].setdefault("of_bots", 0)
    elif job == "evaluate":
        result.update({"census": {}, "headline": {}} | result)
    elif job == "recommend" and "users" not in settings:
        settings["users"] = run_dataset()


def step_rows(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Read a ``rewrite`` step as the ``recommend`` step that it stood in for while the tables were replaced."""
    whole = {row["key"] for row in rows if row["job"] == "recommend"}
    return [row for row in rows if row["job"] != "rewrite"] + [
        row | {"job": "recommend", "settings": json.dumps(json.loads(row["settings"]) | {"writing": True})}
        for row in rows
        if row["job"] == "rewrite" and row["key"] not in whole
    ]


def _of_first_release(tree: Tree) -> bool:
    return "catalogue" not in tree["train"]
