"""What a user should know about a way of reading that is no error. Needs no Spark."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import DAY_NAMES, USUAL_NAMES, plain_name
from tailwise.pipelines.logs.layout import LogLayout
from tailwise.pipelines.settings import InputSettings

_LIKE = {
    "time": r"time|date|^(ts|dt|day|when)$|(created|updated|added|viewed|clicked|purchased)at$",
    "event_type": rf"^(type|feedback|feedbacktype|{USUAL_NAMES['event_type'].replace(' ', '|')})$",
}
_QUANTITIES = ("quantity", "qty", "lineitemquantity")
_CHARGES = (
    r"^(\w+ (postage|shipping|charges|fees?)|post|dot|(postage|shipping|delivery|freight|carriage|handling)"
    r"(\W?(fee|charge|cost|protection|insurance)s?)?|amazonfee|gift\W?wrap(ping)?|discount|coupon|fee|tax|vat|tip)$"
)


def on_columns(layout: LogLayout, settings: InputSettings) -> Iterator[str]:
    """Say that a log has no times, and which unused columns look needed."""
    if settings.time is None and not {"time", "sequence"} & layout.columns.keys():
        yield "no column gives a time, so the order of the rows is taken for that of the events"
    yield from on_unused(layout, settings)


def on_unused(layout: LogLayout, settings: InputSettings) -> Iterator[str]:
    """Say which unused columns look needed."""
    used, guessed = layout.columns, {role for role, given in settings.columns.items() if given is None}
    for name in (name for name in layout.names if settings.weight is None and plain_name(name) in _QUANTITIES):
        yield (
            f"{name} is not read, so any returns in it count as purchases: read it with --set input.weight={name}, "
            "or say that it does not matter with input.weight=false"
        )
    for role, pattern in _LIKE.items():
        coarse = role == "time" and plain_name(used.get(role, "")) in DAY_NAMES
        if role in guessed and (role not in used or coarse):
            plain = {name: plain_name(layout.steps(name)[-1]) for name in layout.names if name not in used.values()}
            like = [
                name for name, own in plain.items() if re.search(pattern, own) and not (coarse and own in DAY_NAMES)
            ]
            if like:
                yield (
                    f"{', '.join(like[:3])} may be the {role.replace('_', ' ')}, and is not read: name it with "
                    f"--set {settings.key(role)}={like[0]}, or say that none is with {settings.key(role)}=false"
                )


def check_time(layout: LogLayout) -> None:
    """Ask which column is the time, where several hold times and no name tells."""
    if len(layout.dated) > 1:
        raise InputError(
            f"{' and '.join(layout.dated)} hold times; choose the event's with --set input.time=NAME, "
            "or go by the order of the rows with input.time=false"
        )


def on_charges(item_ids: pa.Array, titles: pa.Array | None = None) -> Iterator[str]:
    """Point to the items that seem to be postage, fees or the like, by their ids or else their titles."""
    named = pc.match_substring_regex(item_ids if titles is None else titles, _CHARGES, ignore_case=True)
    if found := item_ids.filter(named)[:8].to_pylist():
        yield f"these items seem to be charges, not goods: {', '.join(found)}; `tailwise block` keeps them off lists"


def on_float_id(example: str) -> str:
    return (
        f"ids such as {example} are text, and so differ from the same number without a point; "
        "read them as whole numbers with --set input.whole_ids=true"
    )
