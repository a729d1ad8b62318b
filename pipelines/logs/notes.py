"""What a user should know about a way of reading that is no error. Needs no Spark."""

import re
from collections.abc import Iterator

from tailwise.pipelines.logs.columns import DAY_NAMES, USUAL_NAMES, plain_name
from tailwise.pipelines.logs.layout import LogLayout
from tailwise.pipelines.settings import InputSettings

_LIKE = {
    "time": r"time|date|^(ts|dt|day|when)$|(created|updated|added|viewed|clicked|purchased)at$",
    "event_type": rf"^(type|feedback|feedbacktype|{USUAL_NAMES['event_type'].replace(' ', '|')})$",
}


def on_columns(layout: LogLayout, settings: InputSettings) -> Iterator[str]:
    """Say that a log has no times, and which unused columns look needed."""
    used, guessed = layout.columns, {role for role, given in settings.columns.items() if given is None}
    if "time" in guessed and not {"time", "sequence"} & used.keys():
        yield "no column gives a time, so the order of the rows is taken for that of the events"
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


def on_float_id(example: str) -> str:
    return (
        f"ids such as {example} are text, and so differ from the same number without a point; "
        "read them as whole numbers with --set input.whole_ids=true"
    )
