"""What a column of attributes means, by its name and its values, and those values as lists of that kind."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import plain_name
from tailwise.pipelines.settings import WHOLE_AS_FLOAT, InputSettings
from tailwise.recmodels.data.attributes import FLOATS, TEXTS, Column, Kind
from tailwise.recmodels.data.numbers import CURRENCY, NUMBER, as_numbers
from tailwise.recmodels.data.ragged import offsets_of

STOCK_NAMES = re.compile(r"stock(?!code)|availab|inventory(qty|quantity)?$")
_TEXT_NAMES = re.compile(r"(title|description|desc|summary)$|^(|prod|product|item)name$|^(abstract|text|overview|body)")
_TAG_NAMES = ("tags", "genres", "categories", "keywords", "countries", "segments")
_UNUSED_NAMES = re.compile(r"url|link|image|inventory|(sku|gtin|mpn|barcode)$")
_CATEGORY_NAMES = re.compile(r"(id|code|year|zip)$")
_MONEY_NAMES = re.compile(r"price|cost|margin")
_FEW_VALUES = 12
"""A column of numbers with no more distinct values than this is a category, unless they are money."""
_MISSING = pa.array(["", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", *sorted(set(InputSettings().missing_ids) - {"NA"})])
"""NA is also Namibia and North America."""
_PRINTED_LIST = r"""^(\[.*\]|\{[^:]*\}|\(['"].*\)|'.*', '.*')$"""
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,\s[\]{}()][^,[\]{}]*)""")


def column_of(name: str, values: pa.Array, forced: Kind | None, earlier: Column | None) -> Column:
    """Read a column. It keeps the kind that it had in an ``earlier`` table, but that a category can become tags."""
    kind = forced or (earlier.kind if earlier else None)
    named_text = bool(_TEXT_NAMES.search(plain_name(name)))
    if not pa.types.is_nested(values.type):
        values = tidy(values)
        if kind in ("tags", "vector", "unused") or (kind in (None, "category") and not named_text and not forced):
            values = _printed_lists(values, name.endswith(":float_seq"))
    if not pa.types.is_nested(values.type):
        return _of_texts(name, values, kind, bool(forced), earlier)
    while pa.types.is_nested(values.type.value_type):  # such as paths of categories
        inner = values.flatten()
        ends = offsets_of(np.asarray(inner.value_lengths().fill_null(0)))
        values = pa.ListArray.from_arrays(ends[offsets_of(_lengths(values))], inner.flatten())
    if kind == "vector" or (kind is None and pa.types.is_floating(values.type.value_type)):
        return _vectors(name, values.cast(FLOATS))
    usual: Kind = "text" if named_text else "unused" if _UNUSED_NAMES.search(plain_name(name)) else "tags"
    return Column(usual if kind in (None, "category") and not forced else kind or usual, _present(values))


def tidy(values: pa.Array) -> pa.Array:
    """Give values as trimmed text, with null for a missing one. A whole number is its digits, however it was saved."""
    texts = pc.replace_substring(pc.utf8_normalize(values.cast(pa.string()), "NFC"), "\xa0", " ")
    texts = pc.replace_substring_regex(pc.utf8_trim_whitespace(texts), WHOLE_AS_FLOAT, r"\1")
    return pc.if_else(pc.is_in(texts, _MISSING), None, texts)


def doubts(name: str, column: Column) -> Iterator[str]:
    """Say where a column of numbers holds other text, or one of categories holds two spellings of a value."""
    texts = column.lists.flatten().unique()
    if column.kind == "number" and (unread := np.isnan(as_numbers(texts))).any():
        yield f"{name} holds values that are no numbers, such as {texts[int(unread.argmax())].as_py()[:40]!r}"
    if column.kind in ("category", "tags"):
        loose = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(texts, "NFKC")), ".")
        counted = pc.value_counts(loose)
        if len(twins := counted.field(0).filter(pc.greater(counted.field(1), 1))):
            one, other, *_ = texts.filter(pc.equal(loose, twins[0])).to_pylist()
            yield f"{name} holds both {one[:40]!r} and {other[:40]!r}, which count as two values"


def _of_texts(name: str, texts: pa.Array, kind: Kind | None, forced: bool, earlier: Column | None) -> Column:
    known = earlier.lists.flatten().unique() if earlier and kind != "vector" else pa.array([], pa.string())
    if kind == "vector":
        if texts.null_count < len(texts):
            raise InputError(f"column {name} must hold vectors, as lists of numbers such as [0.1, 0.5]")
        return Column(kind, pa.array([[]] * len(texts), FLOATS))
    kind = kind or _usual_kind(name, texts.drop_null())
    separator = _separator(name, texts.drop_null().unique(), known, kind == "tags")
    if separator and kind == "category" and not forced:
        kind = "tags"
    if separator and kind in ("tags", "unused"):
        whole = pc.is_in(texts, known)  # a tag that the catalogue has already
        cut = pc.if_else(whole, texts, pc.replace_substring_regex(texts, separator, "\0"))
        return Column(kind, _present(pc.split_pattern(cut, "\0")))
    if kind == "text" and re.search("html|desc", plain_name(name)):
        texts = pc.replace_substring_regex(texts, r"\s*(</?[a-zA-Z][^>]*>\s*)+", " ")
    return Column(kind, _present(pa.ListArray.from_arrays(np.arange(len(texts) + 1), texts)))


def _usual_kind(name: str, texts: pa.Array) -> Kind:
    plain, distinct = plain_name(name), pc.count_distinct(texts).as_py()
    if _TEXT_NAMES.search(plain):
        return "text"
    if _UNUSED_NAMES.search(plain) or STOCK_NAMES.search(plain):
        return "unused"
    if plain in _TAG_NAMES or name.endswith(":token_seq") or _share(texts, r"\S\|\S") > 0.05:
        return "tags"
    unread = np.isnan(as_numbers(texts)).mean() if len(texts) and not name.endswith(":token") else 1
    if unread < 0.5 and (_MONEY_NAMES.search(plain) or _share(texts, CURRENCY) > 0.5 or name.endswith(":float")):
        return "number"
    if unread < 0.05:
        return "number" if distinct > _FEW_VALUES and not _CATEGORY_NAMES.search(plain) else "category"
    wordy = distinct > max(len(texts) / 2, _FEW_VALUES) and pc.mean(pc.count_substring(texts, " ")).as_py() >= 2
    return "text" if wordy and not _recur(texts.unique(), "[,;|]", texts[:0]) else "category"


def _separator(name: str, distinct: pa.Array, known: pa.Array, are_tags: bool) -> str | None:
    """Find the pattern between the values of a cell, if cells hold several."""
    if _share(distinct, r"\|"):
        return r"\|"
    if name.endswith(":token_seq"):
        return " "
    if are_tags or (_share(distinct, NUMBER) < 1 and _recur(distinct, "[,;]", known)):
        return "[,;]"
    return None


def _recur(distinct: pa.Array, separator: str, known: pa.Array) -> bool:
    """Tell whether cells are made of other cells' values, as ``Drama, War`` is, and ``Acme, Inc.`` is not."""
    several = pc.match_substring_regex(distinct, separator)
    alone = pa.concat_arrays([distinct.filter(pc.invert(several)), known])
    pieces = pc.utf8_trim_whitespace(pc.split_pattern_regex(distinct.filter(several), separator).flatten())
    counted = pc.value_counts(pieces)
    is_alone, counts = np.asarray(pc.is_in(counted.field(0), alone), dtype=bool), np.asarray(counted.field(1))
    return bool(is_alone.any() and (is_alone | (counts > 1)) @ counts > len(pieces) / 2)


def _share(texts: pa.Array, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(texts, pattern)).as_py() or 0)


def _printed_lists(texts: pa.Array, bare: bool) -> pa.Array:
    """Read a column whose every value is a list, as JSON, Python, NumPy or PostgreSQL prints one."""
    if not bare and _share(texts, _PRINTED_LIST) < 1:
        return texts
    lists = [text and _printed_list(text) for text in texts.to_pylist()]
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(lists)
    return pa.array([own and list(map(str, own)) for own in lists])


def _printed_list(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), list):
            return found
    if re.fullmatch(r"[-+\d.e\s,[\]]*\.\.\.[-+\d.e\s,[\]]*", text):
        raise InputError(f"the vector {text[:60]} was cut short when it was printed; save the table as Parquet")
    with suppress(ValueError):
        pieces = re.split(r"[\s,]+", text.strip("[]{} "))
        return [int(piece) if piece.isdigit() else float(piece) for piece in pieces]
    return [re.sub(r"\\(.)", r"\1", "".join(groups)) for groups in _QUOTED.findall(text)]


def _lengths(lists: pa.Array) -> np.ndarray:
    return np.asarray(lists.value_lengths().fill_null(0), dtype=np.int64)


def _present(lists: pa.ListArray) -> pa.ListArray:
    """Drop the missing values of each list, and make a missing list an empty one."""
    texts, rows = tidy(lists.flatten()), np.repeat(np.arange(len(lists)), _lengths(lists))
    lengths = np.bincount(rows[np.asarray(texts.is_valid(), dtype=bool)], minlength=len(lists))
    return pa.ListArray.from_arrays(offsets_of(lengths), texts.drop_null(), TEXTS)


def _vectors(name: str, lists: pa.ListArray) -> Column:
    if not np.isfinite(lists.flatten().to_numpy(zero_copy_only=False)).all():
        raise InputError(f"the vectors of column {name} hold a number that is missing or not finite")
    return Column("vector", pa.ListArray.from_arrays(offsets_of(_lengths(lists)), lists.flatten(), FLOATS))
