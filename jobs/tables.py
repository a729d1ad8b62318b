"""The columns of the tables written without Spark. docs/lake.md says what each means."""

from typing import get_args

import pyarrow as pa

from tailwise.recmodels.settings import AccuracyMetric

_TEXT, _TIME = pa.string(), pa.timestamp("us", "UTC")
INPUTS = ("events", "item_popularity", "propensities", "sequences")
"""The tables whose versions a run pins."""
BY_DATASET = {"popularity": "item_popularity", "propensities": "propensities", "shards": "sequences"}
"""The tables that are partitioned by dataset, by the job that writes each."""
BY_RUN = ("user_metrics", "recommendations", "scores", "similar_items")
"""The large tables, which are partitioned by run."""

SCHEMAS = {
    "steps": pa.schema({"job": _TEXT, "key": _TEXT, "settings": _TEXT, "result": _TEXT, "finished_at": _TIME}),
    "runs": pa.schema(
        {"run_id": _TEXT, "dataset_id": _TEXT, "status": _TEXT, "config": _TEXT}
        | {f"{table}_version": pa.int64() for table in INPUTS}
        | {"epochs": pa.int32(), "best_epoch": pa.int32(), "knob": pa.float64(), "validation": pa.float64()}
        | {"updated_at": _TIME}
    ),
    "metrics": pa.schema(
        dict.fromkeys(("run_id", "split", "candidates", "weighting", "group", "metric"), _TEXT)
        | {"k": pa.int32(), "value": pa.float64(), "users": pa.int64()}
    ),
    "user_metrics": pa.schema(
        dict.fromkeys(("run_id", "split", "candidates", "weighting", "user_id"), _TEXT)
        | {"k": pa.int32()}
        | dict.fromkeys(("weight", *get_args(AccuracyMetric), "pru", "average_popularity", "tail_share"), pa.float64())
    ),
    "recommendations": pa.schema(
        {"run_id": _TEXT, "user_id": _TEXT, "rank": pa.int32(), "item_id": _TEXT, "score": pa.float64()}
    ),
    "scores": pa.schema(
        {"run_id": _TEXT, "user_id": _TEXT, "rank": pa.int32(), "item_id": _TEXT, "score": pa.float64()}
    ),
    "fallback": pa.schema({"run_id": _TEXT, "rank": pa.int32(), "item_id": _TEXT, "score": pa.float64()}),
    "similar_items": pa.schema(
        {"run_id": _TEXT, "item_id": _TEXT, "rank": pa.int32(), "similar_item_id": _TEXT, "score": pa.float64()}
    ),
    "releases": pa.schema(
        {"release": pa.int64()}
        | dict.fromkeys(("status", "run_id", "evaluated_run_id", "checks"), _TEXT)
        | {"decided_at": _TIME}
    ),
    "forgotten": pa.schema({"user_hash": _TEXT, "forgotten_at": _TIME}),
}
TABLES = (*INPUTS, "impressions", "rejects", "users", "items", "daily_counts", "daily_impressions", *SCHEMAS)
"""All of a lake's, whoever writes them."""
