"""Which column is the user, the item, the time and so on. Needs no Spark."""

import re

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import ImpressionInput, InputSettings

USUAL_NAMES = {
    "user": "user userid uid customer customerid visitorid reviewerid memberid accountid clientid",
    "item": "item itemid iid product productid movie movieid asin sku articleid videoid songid trackid bookid",
    "time": "time timestamp ts eventtime datetime date eventdate createdat unixreviewtime",
    "rating": "rating overall stars",
    "label": "label click clicked isclick",
    "sequence": "sequence seq",
    "event_type": "event eventtype eventname action actiontype behavior behaviour behaviortype interactiontype",
    "rank": "rank position pos",
    "propensity": "propensity propensityscore pscore",
    "arm": "arm variant",
}

Roles = dict[str, int]
"""For each role that the log has, its column, from 0."""


def plain_name(name: str) -> str:
    """Strip a name of case, punctuation, or RecBole's type suffix."""
    return re.sub(r":(token|float)$|[\W_]", "", name.strip().casefold())


def _columns_for(role: str, names: list[str], settings: InputSettings) -> list[int]:
    given = settings.columns[role]
    if isinstance(given, int):
        return [given - 1] if 1 <= given <= len(names) else []
    if given in names:
        return [index for index, name in enumerate(names) if name == given]
    wanted = USUAL_NAMES[role].split() if given is None else [plain_name(given)]
    return [index for index, name in enumerate(names) if plain_name(name) in wanted]


def names_columns(cells: list[str], settings: InputSettings) -> bool:
    """Whether a first line is a header: it holds a usual name for the user or item, or the config names a column."""
    if any(isinstance(given, str) for given in settings.columns.values()):
        return True
    return any(_names(role, cells, settings) for role in ("user", "item"))


def names_both(cells: list[str], settings: InputSettings) -> bool:
    return all(_names(role, cells, settings) for role in ("user", "item"))


def _names(role: str, cells: list[str], settings: InputSettings) -> bool:
    """A column's number is no name."""
    return bool(_columns_for(role, cells, InputSettings() if isinstance(settings.columns[role], int) else settings))


def named_roles(names: list[str], settings: InputSettings) -> Roles:
    roles: Roles = {}
    listed = ", ".join(names)
    for role, given in sorted(settings.columns.items(), key=lambda pair: pair[1] is None):  # the config's go first
        found = [index for index in _columns_for(role, names, settings) if index not in roles.values()]
        key = settings.key(role)
        found = [index for index in found if "." not in names[index]] or found  # a top field wins over nested ones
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


def placed_roles(rows: list[list[str]], width: int, settings: InputSettings) -> Roles:
    """Find the roles in a log with no header. The columns that the config leaves are user, item[, rating][, time]."""
    roles: Roles = {role: given - 1 for role, given in settings.columns.items() if isinstance(given, int)}
    if len(set(roles.values()) & set(range(width))) < len(roles):
        raise InputError(f"the input settings must give distinct column numbers from 1 to {width}")
    if "user" in roles and "item" in roles:
        return roles
    free = [index for index in range(width) if index not in roles.values()]
    wanted = [role for role in ("user", "item", "rating", "time") if role not in roles]
    if wanted[-2:] == ["rating", "time"] and len(free) == len(wanted) - 1:
        cells = [row[free[-1]].strip() for row in rows if len(row) == width]
        small_numbers = sum(bool(re.fullmatch(r"-?\d{1,5}([.,]\d+)?", cell)) for cell in cells)
        wanted.remove("time" if small_numbers * 2 > len(cells) else "rating")
    roles |= dict(zip(wanted, free, strict=False))
    if len(free) > len(wanted) or not {"user", "item"} <= roles.keys():
        raise InputError(
            f"with no header, the columns must be user, item[, rating][, time], but there are {width}; "
            "number them, as in --set input.user=1 --set input.item=2, or give input.separator"
        )
    return roles
