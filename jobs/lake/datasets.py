"""What the lake records of each dataset: the results of the popularity, propensities and shards jobs."""

from typing import NotRequired, TypedDict, cast

from tailwise.jobs.lake import LakeStore


class DatasetSizes(TypedDict, total=False):
    """A dataset's kind of split, its users and items, and its events in all and in each part."""

    split: str
    users: int
    items: int
    events: int
    train: int
    validation: int
    test: int
    top_rating: float
    """In memory, the log's highest."""


class Basis(TypedDict):
    """What later jobs, and later datasets that extend this one, start from."""

    view: str | None
    """A hash of the settings that an extension must share. None if the dataset cannot be extended."""
    positions: int
    """How many rows the lake had read."""
    cuts: list[float | None]
    """The microseconds at which the time split's validation and test start."""


class PopularityResult(DatasetSizes, total=False):
    """A dataset's size and split. Counts ``as_of`` a day have no split, and only ``items`` and ``events``."""

    dataset_id: str
    gini: float
    at_random: int
    """Events that are held out as their items were shown at random."""
    repeats: int
    dropped: dict[str, int]
    """How many events each filter took."""
    absent_types: list[str]
    absent_worth: list[str]
    first_time: int | None
    """In Unix seconds, as the next four are."""
    held_out_from: int | None
    validation_from: int | None
    test_from: int | None
    last_time: int | None
    as_of: str
    extends: str
    """The earlier dataset whose sequences were extended, in place of a rebuild."""
    basis: Basis | None
    version: int


class PropensitiesResult(TypedDict):
    """The version of ``propensities`` with a dataset's rows, and whether they come from impressions."""

    dataset_id: str
    exposure: NotRequired[bool]
    position_decay: NotRequired[float]
    version: int


class ReactionCounts(TypedDict):
    """How many reactions to random traffic a part of a dataset has, and how many of them are likes."""

    rows: int
    likes: int


class TrafficSizes(TypedDict):
    """How much random traffic a dataset has."""

    validation: ReactionCounts
    test: ReactionCounts
    unknown: int
    """Rows of users or items that the dataset lacks."""


class ShardsResult(TypedDict):
    """How a dataset's sequences lie in their table."""

    dataset_id: str
    shards: int
    user_rows: int
    longest_training_history: int
    traffic: NotRequired[TrafficSizes]
    skipped: NotRequired[int]
    version: int


def datasets(lake: LakeStore) -> dict[str, PopularityResult]:
    """Give the size and split of each of the lake's datasets, by its id."""
    return {key: cast(PopularityResult, step.result) for key, step in lake.steps("popularity").items()}
