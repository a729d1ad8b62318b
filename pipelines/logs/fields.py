"""The nested fields of JSON records and of Arrow schemas. Needs no Spark."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

Steps = tuple[str, ...]
"""The names that lead to a nested field."""


class Leaf(NamedTuple):
    """An innermost field of a nested record, with the path to it."""

    steps: Steps
    lists: tuple[Steps, ...]
    """The fields on its way, itself included, that are lists."""
    value: Any
    """Its type in a schema, or one of its values in a record."""


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def schema_leaves(fields: Iterable[pa.Field], above: Steps = (), lists: tuple[Steps, ...] = ()) -> Iterator[Leaf]:
    for each in fields:
        steps, kind, own = (*above, each.name), each.type, lists
        while is_list(kind):
            kind, own = kind.value_type, (*own, steps)
        yield from schema_leaves(kind, steps, own) if pa.types.is_struct(kind) else [Leaf(steps, own, kind)]


def record_leaves(value: Any, steps: Steps = (), lists: tuple[Steps, ...] = ()) -> Iterator[Leaf]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from record_leaves(inner, (*steps, name), lists)
    elif isinstance(value, list):
        for inner in value or [None]:
            yield from record_leaves(inner, steps, (*lists, steps))
    else:
        yield Leaf(steps, lists, value)


def nested_fields(leaves: list[Leaf], above: Steps = ()) -> list[pa.Field]:
    """Make the fields that hold these typed leaves and no others."""
    fields = []
    for name in dict.fromkeys(leaf.steps[len(above)] for leaf in leaves):
        steps = (*above, name)
        own = [leaf for leaf in leaves if leaf.steps[len(above)] == name]
        kind = own[0].value if own[0].steps == steps else pa.struct(nested_fields(own, steps))
        fields.append(pa.field(name, pa.list_(kind) if steps in own[0].lists else kind))
    return fields
