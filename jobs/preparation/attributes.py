"""The jobs that add a catalogue, or users' attributes, to a lake."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.attributes import Role, attributes
from tailwise.jobs.lake.forgotten import forgotten
from tailwise.jobs.lake.releases import all_live
from tailwise.jobs.preparation.attribute_columns import STOCK_NAMES
from tailwise.jobs.preparation.attribute_rows import Reading, read_attributes
from tailwise.jobs.preparation.joining import Match, logged_ids, respelt
from tailwise.jobs.preparation.text_vectors import with_text_vectors
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import plain_name
from tailwise.pipelines.logs.notes import on_charges
from tailwise.recmodels.data.attributes import Attributes, Column, indices_in
from tailwise.recmodels.data.ids import user_hash
from tailwise.recmodels.policy.stock import check_stock_words, is_available, is_understood

_TABLES = {"item": "the catalogue", "user": "the table of users"}


class AttributesResult(TypedDict):
    """What a table of attributes has added to the lake, or would add."""

    rows: int
    id: str
    """The column of ids."""
    matched: NotRequired[int]
    """How many of its ``ids`` the log has, if there is one yet."""
    ids: int
    new: int
    """Ids that the lake had no attributes of."""
    total: int
    kinds: dict[str, str]
    """What each column means as a feature."""
    examples: dict[str, list[str]]
    """One id's values in each column of this table. Those of users are given only by ``inspect``."""
    notes: list[str]
    version: int | None
    forgotten: int


def describe(context: Context, path: str, role: Role, stores: bool = True) -> AttributesResult:
    """Add a table's values. They replace those of the same ids and columns, and all others stay."""
    lake, config, logged = context.lake, context.config, logged_ids(context.lake, role)
    stored = before = attributes(lake, role)
    if lake.version("runs") is None and Match.of(role, stored.ids, logged).poor:  # it came before the log
        before = Attributes()
    rules = [config.rules.available, *(live.config.rules.available for live in all_live(lake))]
    after, read = merged(before, path, role, config, logged, rules, embeds=stores)
    left_out = 0
    if role == "user" and (kept := _remembered(lake, after.ids)) is not None:
        after, left_out = after.of(kept), len(after) - len(kept)
    if stores:
        _store(lake, role, stored, after)
    own, dropped = read.attributes, len(stored) - len(before)
    result = AttributesResult(
        rows=read.rows,
        id=read.key,
        ids=len(own),
        new=len(after) - len(before),
        total=len(after),
        kinds={name: column.kind for name, column in after.columns.items()},
        examples={name: _example(column) * (role == "item" or not stores) for name, column in own.columns.items()},
        notes=read.notes + [f"it replaces {dropped:,} earlier ids, which did not match the log"] * bool(dropped),
        version=lake.data_version(f"{role}_attributes"),
        forgotten=left_out,
    )
    return {**result, "matched": Match.of(role, own.ids, logged).both} if len(logged) else result


def tried(before: Attributes, path: str | None, role: Role, config: Config) -> Attributes:
    """Give the attributes as a table would leave them, for all that can be told without the log."""
    return merged(before, path, role, config, before.ids[:0], embeds=False)[0] if path else before


def join_to_first_log(lake: LakeStore) -> None:
    """Check the attributes that a lake got before its log, as later ones are checked when they come."""
    roles: Sequence[Role] = ("item", "user") if lake.version("runs") is None else ()
    for role in (role for role in roles if lake.version(f"{role}_attributes") is not None):
        stored, logged = attributes(lake, role), logged_ids(lake, role)
        ids = respelt(stored.ids, logged)
        Match.of(role, ids, logged).check(_TABLES[role], f"name another column with {role}s.id, and give it again")
        _store(lake, role, stored, Attributes().updated(replace(stored, ids=ids)))


def merged(
    before: Attributes,
    source: object,
    role: Role,
    config: Config,
    logged: pa.Array,
    stock_rules: Sequence[str | None] = (),
    embeds: bool = True,
) -> tuple[Attributes, Reading]:
    """Update attributes by a path or a frame, if it matches the ``logged`` ids and the rules can read its stock."""
    read = read_attributes(source, role, config, before, logged)
    ids, after = read.attributes.ids, before.updated(read.attributes)
    few_more = np.count_nonzero(indices_in(ids, before.ids) < 0) <= len(before) / 2
    if not few_more and Match.of(role, ids, pa.concat_arrays([logged, before.ids]).unique()).poor:
        Match.of(role, ids, logged).check(
            f"column {read.key} of {_TABLES[role]}",
            f"name another column with {role}s.id. If they are all new, add the log's {role}s to the table",
        )
    for name, column in after.columns.items():
        if column.kind == "vector" and len(sizes := np.setdiff1d(column.lengths, 0)) > 1:
            raise InputError(f"the vectors of column {name} differ in length: {sizes[0]} and {sizes[-1]}")
    if role == "user":
        return after, read
    for rule in (*stock_rules, config.rules.available):
        try:
            check_stock_words(after, rule)
        except ValueError as error:
            raise InputError(str(error)) from error
    if not before.columns:
        read = replace(read, notes=[*read.notes, *_pointers(after, any((*stock_rules, config.rules.available)))])
    return with_text_vectors(after, before, config.items.text_model) if embeds else after, read


def _pointers(items: Attributes, has_rule: bool) -> Iterator[str]:
    """Point to stock that no rule uses, and to items that are no goods."""
    for name, column in () if has_rule else items.columns.items():
        is_stock = STOCK_NAMES.search(plain_name(name)) and column.kind != "vector" and is_understood(column)
        if is_stock and 0 < (gone := np.count_nonzero(~is_available(column) & (column.lengths > 0))) < len(items):
            yield f"{gone:,} items are out of stock, and are listed until you --set 'rules.available={name}'"
    if titles := items.titles():
        yield from on_charges(pa.array(list(titles)), pa.array(list(titles.values())))


def _example(column: Column) -> list[str]:
    return [str(value)[:60] for value in column.lists[int((column.lengths > 0).argmax())].as_py()[:5]]


def _store(lake: LakeStore, role: Role, before: Attributes, after: Attributes) -> None:
    if not (rows := after.rows()).equals(before.rows()):
        lake.create()
        lake.replace(f"{role}_attributes", [rows.rename_columns({"id": f"{role}_id"})])


def _remembered(lake: LakeStore, ids: pa.Array) -> pa.Array | None:
    """Leave out the users who have been forgotten, if any have."""
    gone = forgotten(lake)
    return ids.filter([user_hash(user) not in gone for user in ids.to_pylist()]) if gone else None
