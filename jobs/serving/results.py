"""The lists that the recommend job has made, and what it says of them."""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

import pyarrow as pa

from tailwise.jobs.lake.parts import Written
from tailwise.recmodels.index.report import IndexReport
from tailwise.recmodels.policy.policy import Policy


@dataclass(frozen=True)
class ListRows:
    """A run's rows that no table holds yet, and the policy by which they were made."""

    lists: list[Written]
    placements: list[Written]
    similar: list[Written]
    fallback: list[pa.Table]
    policy: Policy
    sales: bytes | None
    """The file of the counts that placements need, unless the model's folder has it."""
    index: bytes | None
    """That of the index from which the lists came, if they did."""


class KnownIds(TypedDict):
    """How many ids a list has, and how many of them the model knows."""

    known: int
    ids: int


class ListCounts(TypedDict):
    """How many rows a run's lists have, and how they are spread."""

    users: int
    rows: int
    similar: NotRequired[int]
    placements: NotRequired[int]
    """The rows of these two tables."""
    repeats: NotRequired[int]
    """How many of the rows hold an item that their user has had."""
    explored: NotRequired[int]
    """How many of the rows hold an item that was drawn at random."""
    exposure: NotRequired[dict[str, float]]
    """The lists' ``coverage``, ``gini`` and ``position_gini``, and with a catalogue their ``diversity``."""
    unmet: NotRequired[list[str]]
    """The floors and caps that could not be met."""
    short: NotRequired[int]
    """How many lists have fewer items than were asked for."""
    broken: NotRequired[int]
    """How many of the rows break a rule, which none should."""
    search: NotRequired[IndexReport]
    """In a large catalogue, what came of building an index."""


class RecommendResult(ListCounts):
    """A run's lists, and where they are."""

    run_id: str
    table: str
    allow: NotRequired[KnownIds]
    block: NotRequired[KnownIds]
    final_fit: bool
