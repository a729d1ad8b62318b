"""A dataset's shards in groups that fit in memory. Shards hold users by a hash, so each group is a random sample."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.compute import group
from tailwise.recmodels.data.dataset import Part, Shard, Shards
from tailwise.recmodels.data.ragged import Bools, Ints, Ragged
from tailwise.recmodels.fitting.cuts import Cut, span_share
from tailwise.recmodels.fitting.like_rates import known_dislikes
from tailwise.recmodels.retrieval.past import Past
from tailwise.recmodels.settings.two_stage import LARGE_LOG

AT_ONCE = LARGE_LOG
"""About the most events of a group."""


def first_shards(shards: Shards) -> list[Shard]:
    """Give the first group, which for a small log is all of it."""
    found, events = list[Shard](), 0
    for shard in shards:
        found.append(shard)
        if (events := events + len(shard.parts)) * (len(found) + 1) > AT_ONCE * len(found):
            break
    return found


@dataclass(frozen=True)
class Users:
    """The users of one group, with their events in all parts."""

    events: Ragged
    known: Bools
    """Marks the training events."""
    dislikes: Ragged
    skipped: Ragged

    @classmethod
    def of(cls, shards: list[Shard]) -> "Users":
        return cls(
            Ragged.concat([own.events for own in shards]),
            np.concatenate([own.parts for own in shards]) == Part.TRAIN,
            Ragged.concat([own.dislikes for own in shards]),
            Ragged.concat([own.items.tail(0) if own.skipped is None else own.skipped for own in shards]),
        )


def _own_users(shards: Shards, each: int) -> Iterator[Users]:
    """Give this worker's share of all users, in groups of so many shards."""
    own = range(group.rank(), len(shards), group.size())
    return (Users.of([shards[index] for index in own[start : start + each]]) for start in range(0, len(own), each))


def past_of(shards: Shards, first: int, sample: Users, cut: Cut, size: int, seconds: float | None) -> Past:
    """Give all training events before a cut. The ``sample`` is of the ``first`` so many shards."""

    def before(users: Users) -> tuple[Ragged, Ints]:
        events = users.events.keep(cut.marks(users.events, users.known)[0])
        return events, known_dislikes(users.dislikes, events, size).values

    events, against = before(sample)
    blocks = map(before, _own_users(shards, first)) if first < len(shards) else None
    return Past(events, size, span_share(events, seconds), against, blocks)
