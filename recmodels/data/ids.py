"""Ids as programs give them, and as models hold them."""

import hashlib
import re
from collections.abc import Container, Iterable, Mapping
from numbers import Real

import pyarrow as pa

Id = str | int
PADDING = " \t\xa0"
"""These are no part of an id at its ends."""
_WHOLE = re.compile(r"(-?)(0|[1-9][0-9]{0,14})(\.0)?")


def id_texts(ids: Iterable[Id] | Id) -> list[str]:
    """Give ids as a model holds them. A lone id is a list of one."""
    if isinstance(ids, Mapping) or hasattr(ids, "columns"):
        raise TypeError(f"give a list of ids, or one column, not a {type(ids).__name__}")
    return [id_text(each) for each in (ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids])]


def id_text(one: object) -> str:
    """Give one id as a model holds it."""
    one = one.as_py() if isinstance(one, pa.Scalar) else one
    if isinstance(one, str):
        return one.strip(PADDING)
    if isinstance(one, Real) and not isinstance(one, bool) and one % 1 == 0:
        return str(int(one))  # type: ignore[call-overload]
    raise TypeError(f"an id must be text or a whole number, not {one!r}")


def spellings(text: str) -> list[str]:
    """List an id and, for a whole number, how it is written once it has been a float in Python or in Spark."""
    if not (found := _WHOLE.fullmatch(text)):
        return [text]
    sign, digits = found[1], found[2]
    large = [f"{sign}{digits[0]}.{digits[1:].rstrip('0') or 0}E{len(digits) - 1}"] * (len(digits) > 7)
    return [text, f"{sign}{digits}" + ("" if found[3] else ".0"), *large]


def as_spelt_in(known: Container[str], text: str) -> str:
    """Give the first of an id's ``spellings`` that is known, or else the id itself."""
    return text if text in known else next((each for each in spellings(text) if each in known), text)


def user_hash(user_id: str) -> str:
    """Give what a lake keeps of a forgotten user."""
    return hashlib.sha256(user_id.encode()).hexdigest()
