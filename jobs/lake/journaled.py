"""How much of a journal the lake holds."""

from typing import TypedDict, cast

from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.datasets import datasets
from tailwise.jobs.lake.deliveries import EVENTS


class ServedSoFar(TypedDict):
    """The result of a ``served`` step, whose key is the id of a book of lists."""

    last: int
    """The number of the last list that the lake has."""
    explored: int
    """How many slots of all its lists were drawn at random."""


def last_posted(lake: LakeStore, dataset_id: str | None = None) -> dict[str, int]:
    """Give for each book of events the number of the last one that the lake has, or had when it made a dataset."""
    basis = None if dataset_id is None else datasets(lake)[dataset_id]["basis"]
    found, rows = dict[str, int](), 0
    for delivery in sorted(EVENTS.deliveries(lake).values(), key=lambda each: each.turn):
        rows += delivery.rows
        if dataset_id is None or (basis and rows <= basis["positions"]):
            found |= delivery.posted
    return found


def served_so_far(lake: LakeStore) -> dict[str, ServedSoFar]:
    return {key: cast(ServedSoFar, step.result) for key, step in lake.steps("served").items()}


def explored_slots(lake: LakeStore) -> int:
    """Count the slots of the table ``served`` that were drawn at random."""
    return sum(each["explored"] for each in served_so_far(lake).values())
