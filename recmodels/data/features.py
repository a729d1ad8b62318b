"""Attributes as numbers: hashed tokens and one vector. An id's features depend on its own values alone."""

import zlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.recmodels.data.attributes import Attributes, Column
from tailwise.recmodels.data.numbers import as_numbers
from tailwise.recmodels.data.ragged import Ints, Ragged, offsets_of

_PLAIN_VALUES = (0, 1)
"""Significant digits, past the first, to which a number is cut: 1995 gives the tokens 1000 and 1900."""


@dataclass(frozen=True)
class Features:
    """The attributes of items or users, as the numbers that a model takes."""

    tokens: Ragged
    """Each id's distinct categories, tags, words and ranges of numbers, as 32-bit hashes."""
    vectors: NDArray[np.float32]
    """(ids, d): the ready vectors side by side, each of length 1, or 0 where an id has none."""

    def __len__(self) -> int:
        return len(self.tokens)

    @classmethod
    def of(cls, attributes: Attributes) -> "Features":
        size = len(attributes)
        tokens, vectors = Ragged(np.arange(0), np.zeros(size + 1, dtype=np.int64)), [np.zeros((size, 0), np.float32)]
        for name, column in attributes.columns.items():
            if column.kind == "vector":
                vectors.append(_unit_vectors(column))
            elif column.kind == "number":
                for digits in _PLAIN_VALUES:
                    tokens = tokens.joined(_ranges(name, column, digits))
            elif column.kind == "text":
                tokens = tokens.joined(_words(column))
            elif column.kind != "unused":
                tokens = tokens.joined(Ragged(_hashes(name, column.lists.flatten()), offsets_of(column.lengths)))
        return cls(tokens.distinct(), np.hstack(vectors))

    def take(self, rows: Ints) -> "Features":
        return Features(self.tokens.take(rows), self.vectors[rows])

    @property
    def empty(self) -> bool:
        return not len(self.tokens.values) and not self.vectors.any()


def _hashes(name: str, texts: pa.Array) -> Ints:
    encoded = pc.utf8_lower(texts).dictionary_encode()
    hashes = np.array([zlib.crc32(f"{name}={text}".encode()) for text in encoded.dictionary.to_pylist()], np.int64)
    return hashes[np.asarray(encoded.indices, dtype=np.int64)]


def _words(column: Column) -> Ragged:
    """A word is the same token in every column."""
    split = pc.split_pattern_regex(pc.binary_join(column.lists, " "), r"[^\p{L}\p{N}\p{M}]+")
    words = split.flatten()
    found = Ragged(_hashes("", words), offsets_of(np.asarray(split.value_lengths(), dtype=np.int64)))
    return found.keep(np.asarray(pc.utf8_length(words)) > 0)


def _ranges(name: str, column: Column, digits: int) -> Ragged:
    numbers = as_numbers(column.lists.flatten())
    sizes = np.abs(np.nan_to_num(numbers))
    unit = 10 ** (np.floor(np.log10(np.where(sizes > 0, sizes, 1))) - digits)
    cut = np.sign(numbers) * np.floor(sizes / unit + 1e-9) * unit
    texts = pa.array(cut.astype(np.float32)).cast(pa.string())
    return Ragged(_hashes(f"{name}/{digits}", texts), offsets_of(column.lengths)).keep(~np.isnan(numbers))


def _unit_vectors(column: Column) -> NDArray[np.float32]:
    lengths = column.lengths
    vectors = np.zeros((len(lengths), lengths.max(initial=0)), np.float32)
    vectors[lengths > 0] = np.asarray(column.lists.flatten()).reshape(np.count_nonzero(lengths), vectors.shape[1])
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30))
