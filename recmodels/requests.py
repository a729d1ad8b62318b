"""Checking what a single request says of its user."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tailwise.recmodels.data.attributes import TEXTS, Attributes, Column
from tailwise.recmodels.data.ids import id_text
from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.policy.policy import Policy

WORTH = (1e-9, 1e12)
"""The range in which sums of worth neither vanish nor overflow in single precision."""


def checked_history(items: Ints, times: Sequence[int] | None, worth: Sequence[float] | None) -> Ragged:
    """Make one user's history, without its unknown items, which are -1."""
    beside: dict[str, Any] = {}
    for name, values, kind in (("times", times, np.int64), ("worth", worth, float)):
        if values is not None and len(values) != len(items):
            raise ValueError(f"the history has {len(items)} items but {len(values)} {name}")
        beside[name] = None if values is None else np.array(values, dtype=kind)
    history = Ragged(items, np.array([0, len(items)]), **beside).keep(items >= 0)
    if history.worth is not None and not (np.isfinite(history.worth) & (history.worth > 0)).all():
        raise ValueError("each worth must be a number above 0")
    return history if history.worth is None else replace(history, worth=history.worth.clip(*WORTH))


def with_attributes(policy: Policy, row: int, given: Mapping[str, object]) -> Attributes:
    """Give one user's attributes: those in this row of the policy's, or -1 for none, and over them the given ones."""
    columns = {name: column.take(np.array([row])) for name, column in policy.users.columns.items()}
    known = [*columns, *policy.rules.visible.values()]
    for name, value in given.items():
        if name not in known:
            raise ValueError(f"users have no attribute {name!r}; they have {', '.join(known) or 'none'}")
        values = value if isinstance(value, list | tuple) else [] if value is None else [value]
        texts = [id_text(each) if isinstance(each, float) and each % 1 == 0 else str(each) for each in values]
        kind = columns[name].kind if name in columns else "unused"
        columns[name] = Column("unused" if kind == "vector" else kind, pa.array([texts], TEXTS))
    return Attributes(pa.array([""]), columns)
