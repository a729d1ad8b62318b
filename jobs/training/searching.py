"""The search for a model on a run's data, wherever that lies."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import NotRequired, TypedDict

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.run_data import RunData
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.search.account import Account
from tailwise.recmodels.settings.evaluation import Selection

_MINUTES, _PER_EVENTS = 1.25, 100_000
"""The default budget, which grows with the root of the events searched."""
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


def minutes_for(config: Config, events: int) -> float:
    """Give the search's budget for a dataset of so many events."""
    return config.auto.minutes or _MINUTES * math.sqrt(max(min(events, config.auto.sample_events) / _PER_EVENTS, 1))


def given_exclude_seen(config: Config) -> bool | None:
    """Give the user's own ``exclude_seen``, or None if the search is to decide it."""
    return config.exclude_seen if "exclude_seen" in config.model_fields_set else None


def search_config(config: Config) -> Config:
    """Give the config under which a search reads its data. It refuses a figure that the search does not judge by."""
    if replace(config.train.select, weighting=Selection.weighting) != Selection():
        raise InputError(
            "the search for a model judges by NDCG@10 over the whole catalogue, so it cannot take "
            "train.select.metric, k or candidates; leave them out, or name a model with model.backbone"
        )
    return config.updated({"exclude_seen": bool(given_exclude_seen(config)), "train.catalogue": "training"})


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
