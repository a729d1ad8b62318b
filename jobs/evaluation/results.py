"""What an evaluation finds, as it is stored and as ``--json`` gives it."""

from typing import NotRequired, TypedDict

from tailwise.recmodels.evaluation.intervals import Interval


class MetricRow(TypedDict):
    """A row of the table ``metrics``. docs/evaluation.md explains the columns."""

    run_id: NotRequired[str]
    split: str
    candidates: str
    weighting: str
    group: str
    metric: str
    k: int | None
    value: float
    users: int


class ListFigures(TypedDict, total=False):
    """The accuracy and the bias of all users' top lists. Empty if nothing is listed."""

    accuracy: float
    items: int
    """How many distinct ones the lists hold."""
    catalogue: int
    """How many items the model knows."""
    slots: int
    average_popularity: float
    novelty: float
    gini: float
    coverage: float
    head_share: float
    tail_share: float
    hits: int
    items_hit: int
    hits_outside_head: int
    hit_gini: float
    value: Interval
    """Of the hits of a thousand lists, by ``rules.value``. It is an offline estimate."""


class Unspread(TypedDict):
    """The same model's lists at a knob of 0, and the relative changes from those to the lists that ship."""

    lists: ListFigures
    changes: dict[str, Interval]
    """Of ``accuracy`` and ``items_hit``, and where they are measured of ``discoveries``, ``repeats`` and ``value``."""


class GroupFigures(TypedDict):
    """How the items with one value of a catalogue's column fare in the test lists. Each is a share of all."""

    name: str
    items: float
    slots: float
    hits: float
    unspread_slots: NotRequired[float]
    unspread_hits: NotRequired[float]


class JobFigures(TypedDict):
    """NDCG@10 on one job, of a model's own lists and of the job's simplest rival."""

    model: float
    rival: float
    """For discoveries what sells now, and for repeats the user's own decayed history."""
    difference: Interval


class Headline(TypedDict):
    """A model's top ``k`` beside the bestseller list, by plain NDCG."""

    k: int
    difference: Interval
    model: ListFigures
    most_popular: ListFigures
    jobs: NotRequired[dict[str, JobFigures]]
    """``discoveries`` and ``repeats``, each by itself."""
    unspread: NotRequired[Unspread]


class UserCounts(TypedDict):
    """How many users of a held-out part were measured, and how many could not be."""

    evaluated: int
    not_evaluated: int


class Census(TypedDict):
    """How many users and events of a held-out part were evaluated or left out, by cause."""

    users: dict[str, int]
    events: dict[str, int]


class LikeRates(TypedDict):
    """How often people like one model's lists, as estimated from random traffic."""

    snips: Interval | None
    dr: Interval | None
    effective: float
    """The effective number of reactions behind those two."""
    rows_needed: int | None
    smoothed: float
    influence: NotRequired[list[float]]
    """The smoothed rate's ``stored_influence``. Only comparisons read it, so only the stored step has it."""


class Likes(TypedDict, total=False):
    """What random traffic says of a model's top ``k`` and of the bestsellers. Empty without any."""

    k: int
    rows: int
    precision: float
    model: LikeRates
    most_popular: LikeRates
    change: Interval
    """The relative change in the smoothed like rate, from the bestsellers to the model."""


class Overview(TypedDict):
    """An evaluation in short, as its step keeps it. ``census`` and ``headline`` are by split."""

    validation: UserCounts
    test: UserCounts
    census: dict[str, Census]
    headline: dict[str, Headline]
    likes: NotRequired[Likes]
    hit_influence: NotRequired[list[float]]
    """The ``stored_influence`` of the items hit on test. Only comparisons read it."""
    groups: NotRequired[dict[str, list[GroupFigures]]]
    """For some of the catalogue's columns, the values with most slots."""


class EvaluateResult(TypedDict):
    """A run's figures. ``users``, ``census`` and ``headline`` are by split."""

    run_id: str
    users: dict[str, UserCounts]
    census: dict[str, Census]
    headline: dict[str, Headline]
    metrics: list[MetricRow]
    warnings: list[str]
    likes: Likes
