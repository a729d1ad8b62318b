"""Ids as programs give them, and as models hold them."""

from collections.abc import Iterable, Mapping
from numbers import Real

import pyarrow as pa

Id = str | int


def id_texts(ids: Iterable[Id] | Id) -> list[str]:
    """Give ids as a model holds them. A lone id is a list of one."""
    if isinstance(ids, Mapping) or hasattr(ids, "columns"):
        raise TypeError(f"give a list of ids, or one column, not a {type(ids).__name__}")
    return [id_text(each) for each in (ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids])]


def id_text(one: object) -> str:
    """Give one id as a model holds it."""
    one = one.as_py() if isinstance(one, pa.Scalar) else one
    if isinstance(one, str):
        return one
    if isinstance(one, Real) and not isinstance(one, bool) and one % 1 == 0:
        return str(int(one))  # type: ignore[call-overload]
    raise TypeError(f"an id must be text or a whole number, not {one!r}")
