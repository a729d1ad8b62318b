"""What a two-stage fit says of itself, as it is stored and as ``--json`` gives it."""

import json
from pathlib import Path
from typing import NotRequired, TypedDict

from tailwise.recmodels.evaluation.intervals import Interval


class Contribution(TypedDict):
    """What one source adds to the others that were still held when its turn came."""

    source: str
    kept: bool
    gain: Interval | None
    """The relative gain in NDCG@10 on items new to the user. None if it could not be measured."""
    note: str


class Spreading(TypedDict):
    """What spreading did to validation's lists. Each pair has the figure without it, and then with it."""

    changes: dict[str, float]
    """The relative change in each job's NDCG@10."""
    items: list[int]
    gini: list[float]
    items_hit: NotRequired[list[int]]
    likes: NotRequired[list[float]]
    """The like rate that the log's own labels give the listed items, if it has any."""
    curve: NotRequired[list[dict[str, float]]]
    """At each ``knob``: ``accuracy``, each job's, ``gini``, the metrics of hits, and perhaps ``likes``."""


class Account(TypedDict):
    """How a two-stage model was fitted."""

    cuts: int
    users: int
    """Who judged the sources and the rankers."""
    labels: dict[str, int]
    """How many hits each job's ranker learned from."""
    rankers: dict[str, str]
    """Each job's: ``linear`` or ``network``."""
    sources: list[Contribution]
    spreading: NotRequired[Spreading]
    topped_up: NotRequired[bool]
    """Whether only the trends are of this fit. All else, and these figures, are then of an earlier one."""


def stored_account(folder: Path) -> Account | None:
    """Read the account in a model's folder, if it is of a two-stage model."""
    account: Account | None = json.loads((folder / "model.json").read_text()).get("account")
    return account
