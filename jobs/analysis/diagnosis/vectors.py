"""A user's own table of item vectors."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.ragged import Floats


def read_vectors(file: Path, popularity: Callable[[], pa.Table]) -> tuple[Floats, Floats]:
    """Vectors and counts, from ``item_id`` and columns of numbers or of lists of them.

    Without a ``count`` column, the counts come from ``popularity``, in which an absent item has none.
    """
    try:
        if file.suffix == ".parquet":
            table = pq.read_table(file)
        else:
            table = csv.read_csv(file, convert_options=csv.ConvertOptions(column_types={"item_id": pa.string()}))
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"cannot read {file} as Parquet or comma-separated text: {error}") from error
    names = table.column_names
    if "item_id" not in names or len(set(names)) < len(names) or set(names) <= {"item_id", "count"}:
        raise InputError(f"{file} needs item_id and the vectors, in distinct columns; it has {', '.join(names)}")
    ids = table["item_id"].cast(pa.string())
    if pc.count_distinct(ids).as_py() < len(ids):
        raise InputError(f"{file} has an item_id that is missing or repeated")
    # pandas saves its row numbers under these names.
    columns = {name: _numbers(table, name, file) for name in names if name not in ("item_id", "", "__index_level_0__")}
    if "count" in columns:
        counts = columns.pop("count")[:, 0]
    else:
        known = popularity()
        found = known["count"].take(pc.index_in(ids, known["item_id"]))
        if found.null_count == len(ids):
            raise InputError(f"no item_id in {file} is in the dataset")
        counts = found.fill_null(0).to_numpy().astype(float)
    return np.hstack(list(columns.values())), counts


def _numbers(table: pa.Table, name: str, file: Path) -> Floats:
    try:
        values = np.stack(table[name].to_numpy()).astype(float).reshape(len(table), -1)
        return np.asarray_chkfinite(values)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{file}: column {name} must hold a finite number, or as many of them, in every row"
        ) from error
