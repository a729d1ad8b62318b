"""Items' titles, from a table that has them."""

from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from tailwise.jobs.preparation.frames import id_column
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import USUAL_NAMES, plain_name

_NAMES = {"id": [*USUAL_NAMES["item"].split(), "id"], "title": ["title", "name", "description"]}


def read_titles(file: Path) -> dict[str, str]:
    """Map ids to titles. The file is Parquet, or CSV or TSV in UTF-8 with a header."""
    try:
        table = pq.read_table(file) if file.suffix == ".parquet" else _text(file)
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise InputError(f"--items: cannot read {file} as Parquet, or as CSV or TSV in UTF-8: {error}") from error
    columns, found = {plain_name(name): place for place, name in enumerate(table.column_names)}, []
    for role, names in _NAMES.items():
        if (name := next(filter(columns.__contains__, names), None)) is None:
            raise InputError(f"--items: no column among {', '.join(table.column_names)} looks like the {role}")
        found.append(id_column(name, table.column(columns[name]).combine_chunks()).to_pylist())
    return {key.strip(): title.strip() for key, title in zip(*found, strict=True) if key and title}


def _text(file: Path) -> pa.Table:
    with file.open(encoding="utf-8") as lines:
        separator = max(",;\t|", key=lines.readline().count)
    parsing = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True)
    texts = dict.fromkeys(pyarrow.csv.open_csv(file, parse_options=parsing).schema.names, pa.string())
    return pyarrow.csv.read_csv(
        file, parse_options=parsing, convert_options=pyarrow.csv.ConvertOptions(column_types=texts)
    )
