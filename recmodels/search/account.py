"""A search's account of itself, as it is stored and as ``--json`` gives it."""

from typing import TypedDict


class Trial(TypedDict):
    """One model that a search tried, or had to leave out."""

    name: str
    ndcg: float | None
    """On validation, with seen items hidden. None for a model that was not fitted."""
    note: str


class Figures(TypedDict):
    """How accurate and how spread some lists are, on the panel of validation users."""

    ndcg: float
    gini: float
    items: int
    """How many distinct ones the lists hold."""


class Account(TypedDict):
    """What a search tried and gained."""

    events: int
    users: int
    seconds: float
    trials: list[Trial]
    repeat_share: float
    most_popular: Figures
    undebiased: Figures
    chosen: Figures
