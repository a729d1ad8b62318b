"""The search for a model on a run's data, wherever that lies."""

from collections.abc import Callable
from dataclasses import asdict
from typing import NotRequired, TypedDict

from tailwise.jobs.config.trees import Tree
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.run_data import RunData
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.search.account import Account

UNSEARCHED: Tree = {"model": {"backbone": "als", "method": "none"}}
"""The settings that stand while no validation user can choose any."""


class Found(TypedDict):
    """The settings that a search chose. Only a search that ran gives the other fields."""

    settings: Tree
    account: NotRequired[Account]
    of_events: NotRequired[int]
    """In the dataset, of which the search may have seen a sample."""
    dataset_id: NotRequired[str]
    provisional: NotRequired[bool]
    """Whether the settings stand in until there are validation users to search by."""


class AutoResult(Found):
    """The model that a config with no ``model`` key stands for."""

    searched: bool
    """Whether this command searched, rather than found an earlier choice."""
    model: str


def find_settings(data: RunData, minutes: float, exclude_seen: bool | None, say: Callable[[str], None]) -> Found | None:
    """Search, and say a line on each trial. None if no validation user can judge."""
    from tailwise.recmodels.search.sample import Sample
    from tailwise.recmodels.search.search import search

    config = data.config
    sample = Sample.of(data.open_shards(), data.popularity(), data.protocol(Part.VALIDATION), config.auto.sample_events)
    choice = search(sample, config.train, 60 * minutes, config.seed, exclude_seen, say, config.auto.reranker)
    if choice is None:
        return None
    own = asdict(config.train)
    train = {key: value for key, value in asdict(choice.train).items() if value != own[key]}
    model = ids.non_default(config.updated({"model": asdict(choice.model)}), "model")["model"]
    settings = {"model": {"backbone": choice.model.backbone} | model, "train": train}
    return Found(settings=settings | {"exclude_seen": choice.exclude_seen}, account=choice.account)
