"""What is said of an index."""

from typing import TypedDict


class Recall(TypedDict):
    """The share of a popularity group's slots in the exact lists that an index found, and their number."""

    value: float
    places: int


class IndexReport(TypedDict, total=False):
    """An index's ``probes``, ``cells`` and ``recall`` by popularity group, or why the lists stayed ``exact``."""

    exact: str
    probes: int
    cells: int
    recall: dict[str, Recall]
