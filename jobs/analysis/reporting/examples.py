"""A few users' lists, from one model and another."""

from dataclasses import dataclass, replace

import numpy as np

from tailwise.jobs.lake.inputs import LakeShards, RunInputs
from tailwise.recmodels.data.groups import GROUPS
from tailwise.recmodels.data.ragged import Ints
from tailwise.recmodels.policy.policy import Policy
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.sources.catalogue import Catalogue

_USERS, _HISTORY, _LENGTH = 3, 6, 10


@dataclass(frozen=True)
class ShownItem:
    """An item in a list, with its training events and its popularity group."""

    id: str
    count: int
    group: str


_Lists = dict[str, list[ShownItem]]
"""A user's latest events and each model's list, by heading."""


def examples(run: RunInputs, run_ids: dict[str, str], groups: Ints) -> list[_Lists]:
    """List for a few users of one shard. They are spread over the lengths of history, not picked for their lists.

    A report is passed around, so it does not say who they are.
    """
    shard, user_ids = next(found for n in range(run.shards) if len((found := LakeShards(run).with_ids(n))[1]))
    by_length = np.argsort(shard.items.lengths, kind="stable")
    rows = np.unique(by_length[np.arange(1, _USERS + 1) * len(by_length) // (_USERS + 1)])
    histories = shard.events.take(rows)
    histories = histories.keep(histories.values < len(groups))
    lists: list[_Lists] = [{} for _ in rows]
    for name, run_id in run_ids.items():
        model = Recommender(run.lake.model(run_id), final=False, policy=Policy())
        query = model.query(user_ids.take(rows).combine_chunks(), histories)
        listed = model.lists(replace(query, k=_LENGTH, exclude_seen=run.config.exclude_seen)).items
        for heading, items in (("Latest events", histories.tail(_HISTORY)), (name, listed)):
            for row, own in enumerate(lists):
                own[heading] = [_shown(item, model.catalogue, groups) for item in items.values[items.rows == row]]
    return lists


def _shown(item: int, catalogue: Catalogue, groups: Ints) -> ShownItem:
    """Describe an item. One that only given scores know has no events, and so is of the tail."""
    group = GROUPS[groups[item]] if item < len(groups) else "tail"
    return ShownItem(catalogue.ids[item].as_py(), int(catalogue.counts[item]), group)
