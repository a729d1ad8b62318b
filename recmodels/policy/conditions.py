"""A request's filter and boosts: conditions on the catalogue's columns. They are data, and are never evaluated."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.recmodels.data.attributes import Attributes, Column
from tailwise.recmodels.data.numbers import as_numbers
from tailwise.recmodels.data.ragged import Bools, Floats, Ragged
from tailwise.recmodels.policy.stock import is_available

ItemFilter = Mapping[str, Any]
"""For each of some columns a value, a list of values, or a dict with any of ``min``, ``max`` and ``not``."""
MOST_BOOSTS = 4
"""Candidates are retrieved for each combination of boosts that some item has."""
STRONGEST_BOOST = 1e6


class Boost(TypedDict):
    """Multiplies the odds of the items that pass a filter. Below 1, it lowers them."""

    filter: ItemFilter
    by: float


class Conditions:
    """Finds the items that meet conditions, among those whose attributes it is given."""

    def __init__(self, items: Attributes) -> None:
        self._size = len(items)
        self._columns = {name: _Values(name, own) for name, own in items.columns.items() if own.kind != "vector"}

    def met(self, conditions: ItemFilter) -> Bools:
        """Mark the items that meet the condition of every column."""
        if not isinstance(conditions, Mapping):
            raise ValueError(f'a filter is a dict such as {{"category": "mugs"}}, not {reprlib.repr(conditions)}')
        found = np.ones(self._size, dtype=bool)
        for name, condition in conditions.items():
            if name not in self._columns:
                known = f"has only {', '.join(self._columns)}" if self._columns else "is missing; add one with --items"
                raise ValueError(f"the filter names the column {reprlib.repr(name)}, but the catalogue {known}")
            found &= self._columns[name].meeting(condition)
        return found

    def gains(self, boosts: Sequence[Boost]) -> Floats:
        """Give what the boosts together add to each item's score: the logarithm of its factors."""
        if not isinstance(boosts, list | tuple) or len(boosts) > MOST_BOOSTS:
            raise ValueError(f"boost must be a list of at most {MOST_BOOSTS} boosts")
        found = np.zeros(self._size)
        for boost in boosts:
            if not isinstance(boost, Mapping) or boost.keys() != {"filter", "by"}:
                raise ValueError('a boost is a dict such as {"filter": {"brand": "Acme"}, "by": 2}')
            if not (_is_number(boost["by"]) and 1 / STRONGEST_BOOST <= boost["by"] <= STRONGEST_BOOST):
                raise ValueError(f"a boost's `by` must be a number from {1 / STRONGEST_BOOST:g} to {STRONGEST_BOOST:g}")
            found[self.met(boost["filter"])] += math.log(boost["by"])
        return found


def picks_by(conditions: ItemFilter, column: str) -> bool:
    """Tell whether a filter names the values of a column that it wants, and not just a range or those to avoid."""
    return column in conditions and not isinstance(conditions[column], Mapping)


class _Values:
    """One column, in the forms that conditions need. Each is worked out when it is first asked for."""

    def __init__(self, name: str, column: Column) -> None:
        self._name, self._column = name, column

    def meeting(self, condition: object) -> Bools:
        if not isinstance(condition, Mapping):
            return self._any_of(condition)
        if not condition or condition.keys() - {"min", "max", "not"}:
            raise ValueError(f"the filter on {self._name} takes a value, a list of values, or min, max and not")
        found = ~self._any_of(condition["not"]) if "not" in condition else np.ones(len(self._column.lists), dtype=bool)
        return found & self._within(condition) if condition.keys() & {"min", "max"} else found

    def _any_of(self, wanted: object) -> Bools:
        values: list[Any] = list(wanted) if isinstance(wanted, list | tuple | set | np.ndarray) else [wanted]
        texts, numbers, truths = [], [], set()
        for value in values:
            if isinstance(value, str):
                texts.append(value.strip())
            elif isinstance(value, bool | np.bool_):
                truths.add(bool(value))
            elif _is_number(value):
                numbers.append(float(value))
            else:
                raise ValueError(f"the filter on {self._name} takes text and numbers, not {reprlib.repr(value)}")
        chosen = np.asarray(pc.is_in(self._texts, pc.utf8_lower(pa.array(texts, pa.string()))), dtype=bool)
        found = self._holding(chosen | np.isin(self._numbers, numbers) if numbers else chosen)
        for truth in truths:
            found |= self._true == truth
        return found

    def _within(self, condition: Mapping[str, Any]) -> Bools:
        if not all(_is_number(condition[end]) for end in condition.keys() & {"min", "max"}):
            raise ValueError(f"min and max of the filter on {self._name} must be finite numbers")
        if len(self._numbers) and np.isnan(self._numbers).all():
            raise ValueError(f"the column {self._name} holds no number, so it has no min or max")
        least, most = float(condition.get("min", -np.inf)), float(condition.get("max", np.inf))
        return self._holding((self._numbers >= least) & (self._numbers <= most))

    def _holding(self, chosen: Bools) -> Bools:
        """Mark the items that have any of the chosen distinct values."""
        codes = self._coded[0]
        return codes.count(chosen[codes.values]) > 0

    @cached_property
    def _coded(self) -> tuple[Ragged, pa.Array]:
        return self._column.coded()

    @cached_property
    def _texts(self) -> pa.Array:
        return pc.utf8_lower(self._coded[1])

    @cached_property
    def _numbers(self) -> Floats:
        return as_numbers(self._coded[1])

    @cached_property
    def _true(self) -> Bools:
        return is_available(self._column)


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    return is_real and bool(abs(cast(float, value)) < 1e300)
