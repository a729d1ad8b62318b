"""The columns of the tables that Spark writes. docs/lake.md says what each means. Needs no Spark."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

TRAIN, VALIDATION, TEST = 0, 1, 2
"""The values of a ``part``."""
AT_RANDOM = 3
"""The part of an event whose item its user was shown at random. Only the reaction judges, and no model learns it."""
FOLDS = 4
"""Reactions for validation are in the folds from 0 to below this, and those for test in this one."""
BUCKET_BITS = 16
"""Users whose ids' hashes start with the same so many bits are a bucket, which lies in one shard."""

Schema = dict[str, str]

EVENTS: Schema = {
    "user_id": "string",
    "item_id": "string",
    "event_time": "timestamp",
    "rating": "double",
    "label": "boolean",
    "sequence": "decimal(38,9)",
    "position": "long",
    "source": "string",
    "source_name": "string",
    "source_row": "long",
    "ingest_id": "string",
    "event_type": "string",
    "weight": "double",
    "basket": "string",
    "list_id": "string",
}
IMPRESSIONS: Schema = EVENTS | {"rank": "int", "propensity": "double"}
DAILY_COUNTS: Schema = {"day": "date", "item_id": "string", "event_type": "string", "count": "long", "shown": "long"}
REJECTS: Schema = {"source": "string", "source_row": "long", "raw": "string", "reason": "string"}
USERS: Schema = {"user_id": "string", "user_index": "long"}
ITEMS: Schema = {"item_id": "string", "item_index": "long"}
ITEM_POPULARITY: Schema = {
    "item_id": "string",
    "item_index": "int",
    "count": "long",
    "validation_count": "long",
    "test_count": "long",
}
PROPENSITIES: Schema = {
    "item_id": "string",
    "item_index": "int",
    "positive": "double",
    "negative": "double",
    "ips": "double",
    "ips_c": "double",
    "ips_cn": "double",
    "like_effect": "double",
}
SEQUENCES: Schema = {
    "shard": "int",
    "user_id": "string",
    "user_index": "long",
    "items": "array<int>",
    "parts": "array<tinyint>",
    "times": "array<timestamp>",
    "shown": "array<int>",
    "liked": "array<boolean>",
    "propensities": "array<double>",
    "folds": "array<tinyint>",
    "skipped": "array<int>",
    "worth": "array<float>",
    "disliked": "array<int>",
    "disliked_times": "array<timestamp>",
    "baskets": "array<long>",
}
GIVEN_SCORES: Schema = {
    "scores_id": "string",
    "user_id": "string",
    "item_ids": "array<string>",
    "scores": "array<double>",
}


def conform(rows: "DataFrame", schema: Schema) -> "DataFrame":
    """Select exactly these columns, in this order, with these types."""
    return rows.selectExpr(*(f"CAST(`{name}` AS {kind}) AS `{name}`" for name, kind in schema.items()))


def widened(rows: "DataFrame", schema: Schema) -> "DataFrame":
    """Do as ``conform``, with nulls in the columns that the rows lack."""
    missing = (f"NULL AS `{name}`" for name in schema if name not in rows.columns)
    return conform(rows.selectExpr("*", *missing), schema)
