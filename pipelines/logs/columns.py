"""Which column is the user, the item, the time and so on. Needs no Spark."""

import re
from collections.abc import Iterable, Sequence

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import ImpressionInput, InputSettings

EARLIER_TIMES = ("time timestamp ts eventtime datetime createdat unixreviewtime", "date eventdate")
"""The names by which lakes whose deliveries record no columns were read."""
_TIMES = (EARLIER_TIMES[0], "eventtimestamp", EARLIER_TIMES[1], "tdat")
"""Finest first."""
DAY_NAMES = " ".join(_TIMES[2:]).split()

USUAL_NAMES = {
    "user": "user userid uid customer customerid visitorid reviewerid memberid accountid clientid",
    "item": "item itemid iid product productid movie movieid asin sku articleid videoid songid trackid bookid",
    "time": " ".join(_TIMES),
    "rating": "rating overall stars",
    "label": "label click clicked isclick",
    "sequence": "sequence seq",
    "event_type": "event eventtype eventname action actiontype behavior behaviour behaviortype interactiontype",
    "list_id": "listid",
    "rank": "rank position pos",
    "propensity": "propensity propensityscore pscore",
    "arm": "arm variant",
}

ISO_TIME = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?"
_OF_NO_EVENT = re.compile("birth|dob|release|signup|regist|join|publi|launch|expir")
NUMBER_THEM = "number them, as in --set input.user=1 --set input.item=2"

Roles = dict[str, int]
"""For each role that the log has, its column, from 0."""


def plain_name(name: str) -> str:
    """Strip a name of case, punctuation, or RecBole's type suffix."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


def _columns_for(role: str, names: list[str], settings: InputSettings) -> list[int]:
    given = settings.columns[role]
    if isinstance(given, int):
        return [given - 1] if 1 <= given <= len(names) else []
    if given in names:
        return [index for index, name in enumerate(names) if name == given]
    wanted = USUAL_NAMES[role].split() if given is None else [plain_name(given)]
    found = [index for index, name in enumerate(names) if plain_name(name) in wanted]
    if found or role != "item" or given is not None or not settings.finds_nested_item:
        return found
    return [index for index, name in enumerate(names) if plain_name(name.rpartition(".")[2]) in wanted]


def names_columns(cells: list[str], settings: InputSettings, folders: Sequence[str] = ()) -> bool:
    """Whether a first line is a header: it holds a usual name for the user or item, or the config names a column."""
    if any(isinstance(given, str) and given not in folders for given in settings.columns.values()):
        return True
    return any(_names(role, cells, settings) for role in ("user", "item"))


def names_both(cells: list[str], settings: InputSettings) -> bool:
    return all(_names(role, cells, settings) for role in ("user", "item"))


def _names(role: str, cells: list[str], settings: InputSettings) -> bool:
    """A column's number is no name."""
    return bool(_columns_for(role, cells, InputSettings() if isinstance(settings.columns[role], int) else settings))


def named_roles(names: list[str], settings: InputSettings, folders: Sequence[str] = ()) -> Roles:
    """Find the roles among a log's columns, and then among its ``folders``, which are numbered after them."""
    roles: Roles = {}
    own, names = len(names), [*names, *folders]
    listed = ", ".join(names)
    for role, given in sorted(settings.columns.items(), key=lambda pair: pair[1] is None):  # the config's go first
        found = [index for index in _columns_for(role, names, settings) if index not in roles.values()]
        key = settings.key(role)
        found = [index for index in found if index < own] or found
        found = [index for index in found if "." not in names[index]] or found  # a top field wins over nested ones
        if role == "time" and given is None:
            tiers = ([index for index in found if plain_name(names[index]) in tier.split()] for tier in _TIMES)
            found = next(filter(None, tiers), [])
        if len(found) > 1 and role == "event_type" and given is None:
            continue  # most runs never ask for it, and filter.event_types says when it is missing
        if len(found) > 1 and role == "rank" and given is None and isinstance(settings, ImpressionInput):
            continue  # likewise propensity.position_decay
        if len(found) > 1:
            rivals = " and ".join(names[index] for index in found)
            raise InputError(f"{rivals} both look like the {role}; choose with --set {key}=NAME")
        if found:
            roles[role] = found[0]
        elif given is not None:
            raise InputError(f"{key} is {given!r}, which is no free column among {listed}")
        elif role in ("user", "item"):
            raise InputError(f"no column among {listed} looks like the {role}; name it with --set {key}=NAME")
    return roles


def are_times(values: Iterable[object]) -> bool:
    """Tell whether most of a column's first values are times in ISO text."""
    marks = [isinstance(own, str) and bool(re.fullmatch(ISO_TIME, own.strip())) for own in values]
    return 2 * sum(marks) > len(marks)


def with_time(roles: Roles, names: list[str], dated: list[str], settings: InputSettings) -> tuple[Roles, list[str]]:
    """Where nothing orders the events, take the only ``dated`` column for their time. Gives all that could be it."""
    if {"time", "sequence"} & roles.keys() or settings.columns.get("time", "none") is not None:
        return roles, []
    free = (name for name in dated if name in names and names.index(name) not in roles.values())
    dated = [name for name in free if not _OF_NO_EVENT.search(plain_name(name))]
    return roles | ({"time": names.index(dated[0])} if len(dated) == 1 else {}), dated


def further_roles(roles: Roles, names: dict[int, str], settings: InputSettings) -> Roles:
    """Add the roles that are still open, from some further columns by their numbers."""
    roles = dict(roles)
    for role in (role for role, given in settings.columns.items() if role not in roles and not isinstance(given, int)):
        free = {index: name for index, name in names.items() if index not in roles.values()}
        if len(found := _columns_for(role, list(free.values()), settings)) == 1:
            roles[role] = list(free)[found[0]]
    return roles


def placed_roles(rows: list[list[str]], width: int, settings: InputSettings) -> Roles:
    """Find the roles in a log with no header. The columns that the config leaves are user, item[, rating][, time]."""
    roles: Roles = {role: given - 1 for role, given in settings.columns.items() if isinstance(given, int)}
    if len(set(roles.values()) & set(range(width))) < len(roles):
        raise InputError(f"the input settings must give distinct column numbers from 1 to {width}")
    if "user" in roles and "item" in roles:
        return roles
    free = [index for index in range(width) if index not in roles.values()]
    wanted = [role for role in ("user", "item", "rating", "time") if settings.columns.get(role) is None]
    last = [row[free[-1]].strip() for row in rows if len(row) == width] if free else []
    small = 2 * sum(bool(re.fullmatch(r"-?\d{1,5}([.,]\d+)?", cell)) for cell in last) > len(last)
    if wanted[-2:] == ["rating", "time"] and len(free) == len(wanted) - 1:
        wanted.remove("time" if small else "rating")
    guessed = dict(zip(wanted, free, strict=False))
    if len(free) > len(wanted) or not {"user", "item"} <= {*roles, *guessed}:
        raise InputError(
            f"with no header, the columns must be user, item[, rating][, time], but there are {width}; "
            f"{NUMBER_THEM}, or give input.separator"
        )
    if len(last) > 1 and set(last) == {"1"}:  # as edge lists end in a weight
        guessed.pop("time", None)
    return roles | {role: index for role, index in guessed.items() if role in settings.columns}
