"""From a table's rows to each id's attributes: which column is the id, and how several rows of one id are merged."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.config import Config
from tailwise.jobs.lake.attributes import Role
from tailwise.jobs.preparation.attribute_columns import STOCK_NAMES, column_of, doubts, tidy
from tailwise.jobs.preparation.frames import id_column, trimmed_ids
from tailwise.jobs.preparation.joining import Match, respelt
from tailwise.jobs.preparation.tables import open_table
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import USUAL_NAMES, plain_name
from tailwise.pipelines.settings import InputSettings
from tailwise.recmodels.data.attributes import TEXTS, Attributes, Column, Kind, indices_in, is_title
from tailwise.recmodels.data.numbers import as_numbers
from tailwise.recmodels.data.ragged import Bools, Ints, Ragged
from tailwise.recmodels.policy.stock import are_answers

_LESS_USUAL_IDS = {"item": ("id", "parentasin", "handle", "variantsku", "stockcode"), "user": ("id",)}
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal)\b.{0,20}", re.IGNORECASE)
_PROPERTY_NAMES = ("property", "attribute", "key", "metakey", "field", "feature", "propertyname", "attributename")
_VALUE_NAMES = ("value", "metavalue", "propertyvalue", "attributevalue")
_MOST_PROPERTIES = 100


class NoIdColumnError(InputError):
    """It cannot be told which column holds the ids."""


@dataclass(frozen=True)
class Reading:
    """A table as attributes, and what its owner should know of how it was read."""

    attributes: Attributes
    key: str
    """The column of ids."""
    rows: int
    notes: list[str]


def read_attributes(source: object, role: Role, config: Config, before: Attributes, logged: pa.Array) -> Reading:
    """Read a path or a frame that is to update the attributes from ``before``. ``logged`` are the log's ids."""
    settings, notes = config.items if role == "item" else config.users, list[str]()
    tiers = _id_names(role, config)
    columns = _columns(source, role, config, {name for tier in tiers for name in tier})
    known = pa.concat_arrays([logged, before.ids]).unique()
    key = _id_name(columns, role, tiers, before, known, bool(settings.id))
    columns = _with_products_values(columns, key)
    given = trimmed_ids(id_column(key, columns.pop(key)), InputSettings())
    ids, rows = respelt(given, known), len(given)
    if len(changed := np.flatnonzero(pc.not_equal(ids, given).fill_null(False))):
        was, now = (own[int(changed[0])].as_py() for own in (given, ids))
        notes.append(f"{len(changed):,} ids are spelt as the log spells them, such as {was!r} as {now!r}")
    kept = _real_rows(ids, known, role, key, notes)
    columns = {name: values.filter(kept) for name, values in columns.items() if not _UNNAMED.fullmatch(name)}
    ids, found, stored = ids.filter(kept), dict[str, Column](), _by_plain_name(before)
    distinct = ids.unique()
    owners, earlier = indices_in(ids, distinct), before.of(distinct).columns
    variants = _has_variants(columns, owners)
    for written, own, values in _parts(columns, owners, notes):
        name = written if written in before.columns else stored.get(plain_name(written), written)
        name = written if name != written and name in columns else name
        old = before.columns[name] if name in before.columns and before.columns[name].lengths.any() else None
        column = _column(name, values, settings.kinds.get(name), old, notes)
        found[name] = _merged(name, column, own, len(distinct), variants, name in settings.kinds, notes)
        notes += doubts(name, column)
        if old and own is not owners and old.lists.type == column.lists.type:
            found[name] = _or_else(found[name], np.bincount(own, minlength=len(distinct)) > 0, earlier[name])
    for name in settings.kinds.keys() - {*found, *before.columns}:
        raise InputError(f"{role}s.kinds names {name!r}, which is not among {', '.join(found)}")
    if not found:
        raise InputError(f"the table of {role}s has no column beside {key}")
    return Reading(Attributes(distinct, found), key, rows, notes)


def _id_names(role: Role, config: Config) -> list[list[str]]:
    """Give the plain names that the column of ids may have, the likeliest first."""
    if given := (config.items if role == "item" else config.users).id:
        return [[plain_name(given)]]
    of_log = getattr(config.input, role)
    first = [[plain_name(of_log)]] if isinstance(of_log, str) else []
    return [*first, USUAL_NAMES[role].split(), *([name] for name in _LESS_USUAL_IDS[role])]


def _columns(source: object, role: Role, config: Config, id_names: set[str]) -> dict[str, pa.Array]:
    own = config.items if role == "item" else config.users
    reading = InputSettings(encoding=own.encoding, separator=own.separator)
    try:
        table = open_table(source, reading, lambda cells: bool(id_names & set(map(plain_name, cells))), own.names)
    except InputError as error:
        cause = re.sub(r"input\.(encoding|separator)", rf"{role}s.\1", str(error))
        raise InputError(cause.partition(", or set input.damage")[0]) from error
    names = table.column_names
    if not own.names and not id_names & set(map(plain_name, names)) and any(map(str.isdigit, names[:1])):
        raise InputError(
            f"the table of {role}s seems to have no header, as it starts with {', '.join(names)[:80]}; "
            f"name its first columns, as in --set '{role}s.names=[{role}_id, title]'"
        )
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"the table of {role}s has two columns named {twice[0]}")
    if not len(table):
        raise InputError(f"the table of {role}s has no rows")
    return {name: values.combine_chunks() for name, values in zip(names, table.columns, strict=True)}


def _id_name(
    columns: dict[str, pa.Array], role: Role, tiers: list[list[str]], before: Attributes, known: pa.Array, given: bool
) -> str:
    """Find the column of ids: by its name, and where several may be meant, by which of them holds the known ids."""

    def match(name: str) -> Match:
        return Match.of(role, respelt(_as_ids(columns[name]), known), known)

    named = [found for tier in tiers if (found := [name for name in columns if plain_name(name) in tier])]
    named = [own for found in named if (own := [name for name in found if name not in before.columns])] or named
    if len(known) and sum(map(len, named)) != 1 and not given:
        matches = {name: match(name) for name in [name for found in named for name in found] or columns}
        if not named:  # where small numbers could match by chance
            named = [[name for name, own in matches.items() if own.both > len(columns[name]) / 2 and not own.poor]]
        most = max(own.both for own in matches.values())
        named = [own for found in named if (own := [name for name in found if matches[name].both >= 0.8 * most])]
    if not named:
        raise NoIdColumnError(
            f"no column among {', '.join(columns)} looks like the {role}; name it with --set {role}s.id=NAME. "
            f"If there is no header, name the columns in {role}s.names; if a frame's index has the ids, give it a name"
        )
    whole = [name for name in named[0] if not _as_ids(columns[name]).null_count]
    if len(named[0]) > 1:
        raise NoIdColumnError(f"{' and '.join(named[0])} both look like the {role}; choose with --set {role}s.id=NAME")
    fuller = (found[0] for found in named[1:] if not len(known) and not _as_ids(columns[found[0]]).null_count)
    return whole[0] if whole else next(fuller, named[0][0])


def _as_ids(values: pa.Array) -> pa.Array:
    try:
        return trimmed_ids(id_column("", values), InputSettings())
    except InputError:
        return pa.nulls(len(values), pa.string())


def _with_products_values(columns: dict[str, pa.Array], key: str) -> dict[str, pa.Array]:
    """Give each variant what a Shopify export says only on the first row of its product."""
    handle = next((name for name in columns if plain_name(name) in ("handle", "urlhandle")), key)
    if handle == key:
        return columns
    products = np.asarray(tidy(columns[handle]).fill_null("").dictionary_encode().indices)
    firsts = np.unique(products, return_index=True)[1][products]
    later = firsts != np.arange(len(firsts))

    def is_shared(name: str, values: pa.Array) -> bool:
        own = name == key or plain_name(name).startswith("variant") or pa.types.is_nested(values.type)
        return not own and tidy(values.filter(later)).null_count == later.sum()

    return {name: values.take(firsts) if is_shared(name, values) else values for name, values in columns.items()}


def _real_rows(ids: pa.Array, known: pa.Array, role: Role, key: str, notes: list[str]) -> Bools:
    """Mark the rows that have an id, but for a last one of totals."""
    ids = pc.if_else(pc.or_(pc.is_in(ids, known), pc.invert(pc.match_substring_regex(ids, "^[-–—]+$"))), ids, None)
    kept, last = np.array(ids.is_valid(), dtype=bool), ids[-1].as_py()
    if 2 * kept.sum() < len(kept) and (not kept.any() or not pc.any(pc.is_in(ids, known)).as_py()):
        raise InputError(f"the table of {role}s has {ids.null_count:,} rows with no {key}; name another in {role}s.id")
    if ids.null_count:
        notes.append(f"{ids.null_count:,} rows have no {key}, and are left out")
    if len(ids) > 1 and last and _TOTAL.fullmatch(last) and "-" not in last and last not in known.to_pylist():
        kept[-1] = False
        notes.append(f"the last row, {last!r}, is taken for a sum and left out")
    return kept


def _by_plain_name(attributes: Attributes) -> dict[str, str]:
    return {plain_name(name): name for name in attributes.columns}


def _has_variants(columns: dict[str, pa.Array], owners: Ints) -> bool:
    """Tell whether an id's rows are its sizes or colours, and not one news after another."""
    codes = (values for name, values in columns.items() if re.search(r"(sku|option\d?value)$", plain_name(name)))
    pairs = (pa.table({"id": owners, "code": _as_ids(own)}).drop_null().group_by(["id", "code"]) for own in codes)
    return any(len(found := own.aggregate([])) > len(found["id"].unique()) for own in pairs)


def _parts(columns: dict[str, pa.Array], owners: Ints, notes: list[str]) -> Iterator[tuple[str, Ints, pa.Array]]:
    """Give each attribute's name, and its values with their owners. A table can have a row for each id and property."""
    plain = {plain_name(name): name for name in columns}
    names, values, times = (
        next((columns[plain[name]] for name in wanted if name in plain), None)
        for wanted in (_PROPERTY_NAMES, _VALUE_NAMES, [*USUAL_NAMES["time"].split(), "updatedat"])
    )
    if names is None or values is None or len(columns) > 3 + (times is not None):
        yield from ((name, owners, own) for name, own in columns.items())
        return
    yield from (
        (name, owners, own) for name, own in columns.items() if all(own is not x for x in (names, values, times))
    )
    properties, moments = tidy(names).dictionary_encode(), np.zeros(len(owners))
    if times is not None:
        numbers = as_numbers(tidy(times))
        moments = (
            np.asarray(pc.rank(tidy(times).fill_null(""), tiebreaker="dense")) if np.isnan(numbers).any() else numbers
        )
    codes = np.asarray(properties.indices.fill_null(-1))
    order = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")
    if len(order) > _MOST_PROPERTIES:
        notes.append(f"of {len(order):,} properties, only the {_MOST_PROPERTIES} commonest are read")
    for code in order[:_MOST_PROPERTIES]:
        rows, latest = np.flatnonzero(codes == code), np.full(owners.max() + 1, -np.inf)
        np.maximum.at(latest, owners[rows], moments[rows])
        rows = rows[moments[rows] == latest[owners[rows]]]
        yield properties.dictionary[code].as_py(), owners[rows], values.take(rows)


def _column(name: str, values: pa.Array, forced: Kind | None, earlier: Column | None, notes: list[str]) -> Column:
    try:
        return column_of(name, values, forced, earlier)
    except (pa.ArrowException, AttributeError) as error:
        if (kind := forced or (earlier and earlier.kind)) not in (None, "unused"):
            raise InputError(f"column {name} cannot be read as {kind}: {error}") from error
        notes.append(f"column {name} holds neither text, numbers nor lists of those, and is skipped")
        return Column("unused", pa.array([[]] * len(values), TEXTS))


def _merged(
    name: str, column: Column, owners: Ints, ids: int, variants: bool, forced: bool, notes: list[str]
) -> Column:
    """Give each id the values of all its rows. Where it can have only one, that of its last row with any counts."""
    filled, last = np.flatnonzero(column.lengths), np.full(ids, -1)
    last[owners[filled]] = filled
    if column.kind == "vector" or len(filled) == np.count_nonzero(last >= 0):
        return column.take(last)
    codes = column.lists.flatten().dictionary_encode()
    pairs = np.repeat(owners, column.lengths) << 32 | np.asarray(codes.indices, dtype=np.int64)
    firsts = np.sort(np.unique(pairs, return_index=True)[1])
    every = Ragged.of_pairs(pairs[firsts[np.argsort(pairs[firsts] >> 32, kind="stable")]], ids)
    if not (differing := np.count_nonzero(every.lengths > column.take(last).lengths)):
        return column.take(last)
    state = column.kind == "number" or STOCK_NAMES.search(plain_name(name)) or are_answers(codes.dictionary).all()
    if is_title(name) or (state and not variants and column.kind != "tags" and not name.lower().endswith("id")):
        notes.append(f"the rows of {differing:,} ids differ in {name}, where the last counts")
        return column.take(last)
    kind = "tags" if column.kind == "category" and not forced else column.kind
    return Column(kind, pa.ListArray.from_arrays(every.offsets, codes.dictionary.take(every.values), TEXTS))


def _or_else(column: Column, named: Bools, earlier: Column) -> Column:
    """Keep the earlier values of the ids that a property's rows do not name."""
    both = Column(column.kind, pa.concat_arrays([column.lists, earlier.lists]))
    return both.take(np.arange(len(named)) + len(named) * ~named)
