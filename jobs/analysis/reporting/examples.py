"""A few users' lists, from one model and another, with the reason for each item."""

from dataclasses import dataclass, replace

import numpy as np

from tailwise.jobs.lake.inputs import LakeShards, RunInputs
from tailwise.recmodels.data.dislikes import standing
from tailwise.recmodels.data.groups import GROUPS
from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.recommender import Recommender

_USERS, _HISTORY, _LENGTH = 3, 6, 10


@dataclass(frozen=True)
class ShownItem:
    """An item in a list, with its events, its popularity group, and perhaps why it is there."""

    id: str
    count: int
    group: str
    reason: str | None = None


_Lists = dict[str, list[ShownItem]]
"""A user's latest events and each model's list, by heading."""


def examples(run: RunInputs, models: dict[str, Recommender], groups: Ints, titles: dict[str, str]) -> list[_Lists]:
    """List for a few users of one shard. They are spread over the lengths of history, not picked for their lists.

    ``groups`` are of the run's known items. A report is passed around, so it does not say who the users are.
    """
    shard, user_ids = next(found for n in range(run.shards) if len((found := LakeShards(run).with_ids(n))[1]))
    by_length = np.argsort(shard.items.lengths, kind="stable")
    rows = np.unique(by_length[np.arange(1, _USERS + 1) * len(by_length) // (_USERS + 1)])
    own, item_ids = shard.take(rows), run.items("item_popularity")["item_id"]
    lists: list[_Lists] = [{} for _ in rows]
    for name, model in models.items():
        catalogue, numbers = model.catalogue, model.catalogue.numbers(item_ids)
        in_groups = np.full(len(catalogue) + 1, GROUPS.index("tail"))  # as is an item with no training event
        in_groups[numbers[: len(groups)]] = groups
        query = model.query(
            user_ids.take(rows).combine_chunks(), own.events, numbers, standing(own.dislikes, own.events)
        )
        query = replace(query, k=_LENGTH, exclude_seen=run.config.exclude_seen)
        listed, model.explainer.titles = model.lists(query).items, titles
        reasons = model.explainer.explain(query, listed, np.zeros(len(listed.values), dtype=bool)).reasons
        latest: Ragged = query.histories.tail(_HISTORY)
        for heading, items, why in (("Latest events", latest, [None] * len(latest.values)), (name, listed, reasons)):
            for each in lists:
                each[heading] = []
            for row, item, reason in zip(items.rows, items.values, why, strict=True):
                about = catalogue.ids[item].as_py(), int(catalogue.counts[item]), GROUPS[in_groups[item]]
                lists[row][heading].append(ShownItem(*about, reason))
    return lists
