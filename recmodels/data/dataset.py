"""What models read of a dataset: shards of sequences, and a few numbers per item."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.data.reactions import Reactions

FINAL = "final"
"""The folder, within a model's, of the same model fitted to all three parts."""
FRESH = "fresh"
"""Likewise fitted to training and validation, so that test meets a model as fresh as the one that is served."""


class Part(IntEnum):
    """Which part of a dataset an event is in: training, validation or test."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


@dataclass(frozen=True, eq=False)
class Shard:
    """Some users with all their events, oldest first."""

    users: Ints
    items: Ragged
    parts: Ints
    """The ``Part`` of each of ``items.values``."""
    times: Ints | None = None
    """Likewise their Unix times in seconds, if the log has any."""
    reactions: Reactions | None = None
    """To random traffic, if the dataset has any. An event with an item of its user's reactions is past every part."""
    skipped: Ragged | None = None
    """The items that each user was shown in the training period and did not take, if the dataset keeps them."""
    worth: Floats | None = None
    """How much each event counts, if they differ."""
    disliked: Ragged | None = None
    """The items that each user has disliked or returned, with the times of that, if the dataset has any."""
    baskets: Ints | None = None
    """A number for each event's order, or 0, if the log names orders."""

    @cached_property
    def events(self) -> Ragged:
        """``items`` with their times, worth and baskets."""
        return replace(self.items, times=self.times, worth=self.worth, baskets=self.baskets)

    @property
    def dislikes(self) -> Ragged:
        """``disliked``, less the reactions to random traffic, which only judge."""
        if self.disliked is None:
            return self.events.tail(0)
        return self.disliked if self.reactions is None else self.disliked.without(self.reactions.items)

    @cached_property
    def train(self) -> Ragged:
        return self.events.keep(self.parts == Part.TRAIN)

    @property
    def known_users(self) -> Ints:
        """``users``, with -1 for those whom training never met."""
        return np.where(self.train.lengths > 0, self.users, -1)

    def renumbered(self, numbers: Ints) -> "Shard":
        """Renumber item ``i`` as ``numbers[i]``."""
        return replace(
            self,
            items=Ragged(numbers[self.items.values], self.items.offsets),
            reactions=None if self.reactions is None else self.reactions.renumbered(numbers),
            skipped=None if self.skipped is None else Ragged(numbers[self.skipped.values], self.skipped.offsets),
            disliked=None if self.disliked is None else replace(self.disliked, values=numbers[self.disliked.values]),
        )

    def take(self, rows: Ints) -> "Shard":
        events = self.events.take(rows)
        parts = Ragged(self.parts, self.items.offsets).take(rows).values
        reactions = None if self.reactions is None else self.reactions.take(rows)
        skipped = None if self.skipped is None else self.skipped.take(rows)
        items = Ragged(events.values, events.offsets)
        disliked = None if self.disliked is None else self.disliked.take(rows)
        beside = events.times, reactions, skipped, events.worth, disliked, events.baskets
        return Shard(self.users[rows], items, parts, *beside)


def cold_last(counts: Floats | Ints) -> Ints:
    """An order of the items in which those with no training event come last, and which is otherwise theirs."""
    return np.argsort(counts == 0, kind="stable")


Shards = Sequence[Shard]
"""May load a shard only when it is asked for."""


@dataclass(frozen=True)
class Popularity:
    """All that a model may know of popularity. One value per item, from training events only."""

    count: Floats
    positive: Floats
    """θ⁺ of DCR Eq. 25."""
    negative: Floats
    """θ⁻ of DCR Eq. 25."""
    ips: Floats
    ips_c: Floats
    ips_cn: Floats

    def take(self, items: Ints) -> "Popularity":
        return Popularity(**{name: values[items] for name, values in vars(self).items()})

    def grown(self, counts: Floats) -> "Popularity":
        """Take larger counts. An item whose count has doubled gets the propensities of the items that had it."""
        doubled = counts > 2 * self.count
        return replace(self.take(np.where(doubled, self._alike(counts), np.arange(len(counts)))), count=counts)

    def at(self, counts: Floats) -> "Popularity":
        """Take other counts, such as earlier ones. Each item gets the propensities of the items with its share."""
        return replace(self.take(self._alike(counts * self.count.max() / counts.max())), count=counts)

    def _alike(self, counts: Floats) -> Ints:
        order = np.argsort(self.count, kind="stable")
        return np.asarray(order[np.minimum(np.searchsorted(self.count[order], counts), len(order) - 1)])
