"""Which items are available, by the words and the numbers that shops use."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.recmodels.data.attributes import Attributes, Column
from tailwise.recmodels.data.numbers import as_numbers
from tailwise.recmodels.data.ragged import Bools

_YES = (
    "true t yes y on active publish published enabled live visible available instock lowstock limitedstock "
    "limitedavailability onlineonly ja wahr oui vrai si sí sim verdadero"
)
_NO = (
    "false f no n off inactive draft archived unpublished private pending disabled hidden unavailable notavailable "
    "outofstock notinstock soldout discontinued preorder backorder onbackorder nein falsch non faux falso não"
)


def is_available(column: Column) -> Bools:
    """Mark the items that have a word such as yes, active or in stock in a column, or a number above 0."""
    codes, texts = column.coded()
    return np.asarray(codes.count((_are(texts, _YES) | (_quantities(texts) > 0))[codes.values]) > 0)


def in_stock(items: Attributes, rule: str) -> Bools:
    """Apply ``rules.available``: a column's name, perhaps with the values that count, as in ``status=live|ready``."""
    if rule in items.columns:
        return is_available(items.columns[rule])
    name, _, values = rule.partition("=")
    return items.columns[name.strip()].holds([value.strip() for value in values.split("|")])


def are_answers(texts: pa.Array) -> Bools:
    """Mark the values that say yes or no."""
    return _are(texts, f"{_YES} {_NO} 0 1")


def is_understood(column: Column) -> bool:
    """Tell whether a column says what is available. It does not if it leaves few items, mostly for unknown words."""
    (codes, texts), available = column.coded(), is_available(column).sum()
    unknown = np.count_nonzero(codes.count((~are_answers(texts) & np.isnan(_quantities(texts)))[codes.values]))
    return bool(unknown <= available or available >= len(codes) / 4)


def check_stock_words(items: Attributes, rule: str | None) -> None:
    """Refuse a column of ``rules.available`` whose words are not known to say yes or no."""
    if rule and rule in items.columns and not is_understood(column := items.columns[rule]):
        raise ValueError(
            f"rules.available cannot tell what is available by the column {rule!r}, which has {commonest(column)}; "
            f"name the values that are, as in --set 'rules.available={rule}=VALUE|OTHER'"
        )


def commonest(column: Column) -> str:
    """List a column's commonest values, for a message."""
    codes, texts = column.coded()
    counts = np.bincount(codes.values, minlength=len(texts))
    shown = (f"{str(texts[at])[:40]!r} ({counts[at]:,})" for at in np.argsort(-counts, kind="stable")[:8])
    return ", ".join(shown) + ", …" * (len(texts) > 8) or "no values"


def _are(texts: pa.Array, words: str) -> Bools:
    plain = pc.replace_substring_regex(pc.utf8_lower(texts), r"^https?://schema\.org/|[\s_-]", "")
    return np.asarray(pc.is_in(plain, pa.array(words.split())), dtype=bool)


def _quantities(texts: pa.Array) -> np.ndarray:
    """Read counts such as 10+, >5 or 3 in stock."""
    words = r"(?i)^(>=?|only|over|more than|in stock\W*)|(\+|in stock|available|left|pcs|units?|\))+$"
    return as_numbers(pc.replace_substring_regex(texts, words, ""))
