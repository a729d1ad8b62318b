"""A user's own table of item vectors."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.preparation.attribute_columns import column_of, tidy
from tailwise.jobs.preparation.frames import id_column, trimmed_ids
from tailwise.jobs.preparation.joining import respelt
from tailwise.jobs.preparation.tables import open_table
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import InputSettings
from tailwise.recmodels.data.numbers import as_numbers
from tailwise.recmodels.data.ragged import Floats


def read_vectors(file: Path, popularity: Callable[[], pa.Table]) -> tuple[Floats, Floats]:
    """Vectors and counts, from ``item_id`` and columns of numbers or of lists of them.

    Without a ``count`` column, the counts come from ``popularity``, in which an absent item has none.
    """
    table = open_table(file, InputSettings(), lambda cells: "item_id" in cells)
    names = table.column_names
    if "item_id" not in names or len(set(names)) < len(names) or set(names) <= {"item_id", "count"}:
        raise InputError(f"{file} needs item_id and the vectors, in distinct columns; it has {', '.join(names)}")
    ids = trimmed_ids(id_column("item_id", table["item_id"].combine_chunks()), InputSettings())
    if pc.count_distinct(ids).as_py() < len(ids):
        raise InputError(f"{file} has an item_id that is missing or repeated")
    # pandas saves its row numbers under these names.
    columns = {name: _numbers(table, name, file) for name in names if name not in ("item_id", "", "__index_level_0__")}
    if "count" in columns:
        counts = columns.pop("count")[:, 0]
    else:
        known = popularity()
        found = known["count"].take(pc.index_in(respelt(ids, known["item_id"].combine_chunks()), known["item_id"]))
        if found.null_count == len(ids):
            raise InputError(f"no item_id in {file} is in the dataset")
        counts = found.fill_null(0).to_numpy().astype(float)
    return np.hstack(list(columns.values())), counts


def _numbers(table: pa.Table, name: str, file: Path) -> Floats:
    column = column_of(name, table[name].combine_chunks(), None, None)
    values = as_numbers(tidy(column.lists.flatten()))
    if column.lengths.min() < max(column.lengths.max(), 1) or np.isnan(values).any():
        raise InputError(f"{file}: column {name} must hold a finite number, or as many of them, in every row")
    return values.reshape(len(table), -1)
