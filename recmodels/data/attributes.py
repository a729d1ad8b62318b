"""Named columns of values for items or for users."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.recmodels.data.ragged import Bools, Ints, Ragged, offsets_of

Kind = Literal["category", "tags", "number", "text", "vector", "unused"]
"""What a column means as a feature. Rules can read an ``unused`` one too."""
TEXTS, FLOATS = pa.list_(pa.string()), pa.list_(pa.float32())
ROWS = pa.schema({"id": pa.string(), "attribute": pa.string(), "kind": pa.string(), "values": TEXTS, "vector": FLOATS})
"""How attributes are stored: a row for each id and column."""
_TITLES = ("title", "name", "(product|prod|item|display|movie|book|track|song)(name|title)", "description")
"""The names of a column of titles, the likeliest first."""


@dataclass(frozen=True)
class Column:
    """One attribute, such as the genres, with a list of values for each id."""

    kind: Kind
    lists: pa.ListArray
    """For each id its texts, or a vector's floats. It is empty, and never null, where the id has no value."""

    @property
    def lengths(self) -> Ints:
        return np.asarray(self.lists.value_lengths(), dtype=np.int64)

    def take(self, rows: Ints) -> "Column":
        """Row -1 has no value."""
        taken = self.lists.take(pa.array(rows, mask=rows < 0))
        lengths = np.asarray(taken.value_lengths().fill_null(0), dtype=np.int64)
        return Column(self.kind, pa.ListArray.from_arrays(offsets_of(lengths), taken.flatten(), self.lists.type))

    def coded(self) -> tuple[Ragged, pa.Array]:
        """Give each id's distinct values as numbers, and the text of each number."""
        encoded = self.lists.flatten().cast(pa.string()).dictionary_encode()
        codes = Ragged(np.asarray(encoded.indices, dtype=np.int64), offsets_of(self.lengths))
        return codes.distinct(), encoded.dictionary

    def holds(self, wanted: Sequence[str]) -> Bools:
        """Mark the ids that have any of these values, in any letter case."""
        codes, texts = self.coded()
        chosen = pc.is_in(pc.utf8_lower(texts), pc.utf8_lower(pa.array(wanted, pa.string())))
        return codes.count(np.asarray(chosen, dtype=bool)[codes.values]) > 0


@dataclass(frozen=True)
class Attributes:
    """A table that describes items or users: their ids, and a column for each attribute."""

    ids: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    columns: Mapping[str, Column] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def from_rows(cls, rows: pa.Table) -> "Attributes":
        """Read ``ROWS``, whatever its first column is called. The order of the rows does not matter."""
        rows = rows.rename_columns(ROWS.names).cast(ROWS)
        ids, columns = rows["id"].unique().sort(), {}
        for name in sorted(rows["attribute"].unique().to_pylist()):
            own = rows.filter(pc.field("attribute") == name)
            kind = own["kind"][0].as_py()
            column = Column(kind, own["vector" if kind == "vector" else "values"].combine_chunks())
            columns[name] = column.take(indices_in(ids, own["id"]))
        return cls(ids, columns)

    def rows(self) -> pa.Table:
        pieces = [ROWS.empty_table()]
        for name, column in self.columns.items():
            lists = {"values": pa.nulls(len(self), TEXTS), "vector": pa.nulls(len(self), FLOATS)}
            lists["vector" if column.kind == "vector" else "values"] = column.lists
            labels = {"attribute": pa.repeat(name, len(self)), "kind": pa.repeat(column.kind, len(self))}
            pieces.append(pa.table({"id": self.ids} | labels | lists).cast(ROWS))
        return pa.concat_tables(pieces)

    def of(self, ids: pa.Array | pa.ChunkedArray) -> "Attributes":
        """Give the attributes of these ids, in their order. One that is not here has no values."""
        ids = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
        rows = indices_in(ids, self.ids)
        return Attributes(ids, {name: column.take(rows) for name, column in self.columns.items()})

    def updated(self, newer: "Attributes") -> "Attributes":
        """Take the newer values of the ids and columns that it has. All others stay."""
        ids = pa.concat_arrays([self.ids, newer.ids]).unique().sort()
        before, after = indices_in(ids, self.ids), indices_in(ids, newer.ids)
        columns = {name: column.take(before) for name, column in self.columns.items()}
        for name, column in newer.columns.items():
            if name in columns and columns[name].lists.type == column.lists.type:
                both = Column(column.kind, pa.concat_arrays([column.lists, columns[name].lists]))
                columns[name] = both.take(np.where(after >= 0, after, len(newer) + np.arange(len(ids))))
            else:
                columns[name] = column.take(after)
        return Attributes(ids, dict(sorted(columns.items())))

    def titles(self) -> dict[str, str]:
        """Map ids to titles, if a column has a usual name for those."""
        named = (own for title in _TITLES for name, own in self.columns.items() if _is_named(name, title))
        column = next(named, None)
        pairs = zip(self.ids.to_pylist(), column.lists.to_pylist(), strict=True) if column else ()
        return {key: str(values[0]) for key, values in pairs if values}


def is_title(name: str) -> bool:
    return any(_is_named(name, title) for title in _TITLES[:-1])


def _is_named(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub(r":token(_seq)?$|[\W_]", "", name.casefold())))


def indices_in(ids: pa.Array | pa.ChunkedArray, among: pa.Array | pa.ChunkedArray) -> Ints:
    """Find each id's index among others, or -1."""
    among = among.combine_chunks() if isinstance(among, pa.ChunkedArray) else among
    return np.asarray(pc.index_in(ids, among).fill_null(-1), dtype=np.int64)
