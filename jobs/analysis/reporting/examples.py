"""A few users' lists, from one model and another."""

import numpy as np

from tailwise.jobs.lake import Record
from tailwise.jobs.lake.inputs import LakeShards, RunInputs
from tailwise.recmodels.data.groups import GROUPS
from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.recommender import Recommender

_USERS, _HISTORY, _LENGTH = 3, 6, 10


def examples(run: RunInputs, run_ids: dict[str, str], counts: Floats, groups: Ints) -> list[Record]:
    """The users are spread over the lengths of history in one shard; they are not picked for how their lists look."""
    shard, user_ids = next(found for n in range(run.shards) if len((found := LakeShards(run).with_ids(n))[1]))
    by_length = np.argsort(shard.items.lengths, kind="stable")
    rows = np.unique(by_length[np.arange(1, _USERS + 1) * len(by_length) // (_USERS + 1)])
    histories = shard.events.take(rows)
    histories = histories.keep(histories.values < len(counts))
    lists = {"Latest events": histories.tail(_HISTORY)}
    for name, run_id in run_ids.items():
        model = Recommender(run.lake.model(run_id), final=False)
        lists[name] = model.top(shard.known_users[rows], histories, _LENGTH, run.config.exclude_seen).items

    def described(item: int) -> Record:
        return {"id": model.stored.item_ids[item].as_py(), "count": int(counts[item]), "group": GROUPS[groups[item]]}

    return [
        {
            "id": user_ids[row].as_py(),
            "lists": {name: list(map(described, items.values[items.rows == place])) for name, items in lists.items()},
        }
        for place, row in enumerate(rows)
    ]
