"""A frame as a log that the Spark jobs can read."""

import os
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.jobs.preparation.frame_times import microseconds
from tailwise.jobs.preparation.frames import id_column, layout_of
from tailwise.jobs.preparation.tables import as_frame, frame_table
from tailwise.pipelines.logs.notes import check_time
from tailwise.pipelines.settings import InputSettings
from tailwise.pipelines.storage import for_spark, make_folder


def spark_of(*logs: object) -> Any:
    """Find the session of the first of some logs that is a Spark DataFrame."""
    return next((cast(Any, log).sparkSession for log in logs if _is_spark(log)), None)


def staged(log: object, folder: Path, settings: InputSettings | None) -> str:
    """Give a path as it is, and write a frame as Parquet into a new folder.

    With the input ``settings`` of a log of events, only the columns that have a role are converted.
    """
    if isinstance(log, str | os.PathLike):
        return str(log)
    if _is_spark(log):
        cast(Any, log).write.parquet(for_spark(folder))
        return str(folder)
    frame = as_frame(log)
    if settings is None:
        table = frame_table(frame)
    else:
        layout = layout_of(frame, settings)
        check_time(layout)
        columns = dict.fromkeys(frame.columns, pa.nulls(len(frame), pa.string()))  # which keeps the columns' numbers
        for role, name in layout.columns.items():
            values = frame_table(frame.select(top := layout.steps(name)[0]))[0].combine_chunks()
            plain_id = role in ("user", "item", "basket") and not pa.types.is_nested(values.type)
            columns[top] = id_column(name, values) if plain_id else values
            if role == "time" and layout.dated:  # as in a file, text says by no type that it holds times
                columns[top] = microseconds(values, None, settings).cast(pa.timestamp("us", "UTC"))
        table = pa.table(columns)
    make_folder(folder)
    with (folder / "frame.parquet").open("wb") as file:
        pq.write_table(table, file)
    return str(folder)


def _is_spark(log: object) -> bool:
    return type(log).__module__.startswith("pyspark.sql")
