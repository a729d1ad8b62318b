"""Small Spark tables of events."""

import pyarrow as pa


def events(spark, rows, **columns):
    """From (user, item, seconds or None) rows, in the order of the input."""
    users, items, times = zip(*rows, strict=True)
    table = {
        "user_id": pa.array(map(str, users)),
        "item_id": pa.array(map(str, items)),
        "event_time": pa.array(times, pa.timestamp("s", "UTC")).cast(pa.timestamp("us", "UTC")),
        "rating": pa.nulls(len(rows), pa.float64()),
        "label": pa.nulls(len(rows), pa.bool_()),
        "sequence": pa.nulls(len(rows), pa.int64()),
        "position": pa.array(range(len(rows))),
    }
    return spark.createDataFrame(pa.table(table | columns))


def column(frame, name, order="position"):
    return frame.toArrow().sort_by(order)[name].to_pylist()
