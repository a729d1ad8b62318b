"""Each user's candidates, and the choice of a list among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, best_first, offsets_of, paired
from tailwise.recmodels.policy.filter import Quotas


@dataclass(frozen=True)
class Pins:
    """Where the items that were drawn at random stand, and how likely that was."""

    slots: Ragged
    """Each user's, rising, from 0."""
    probabilities: Floats
    """For each of ``slots.values``, that the slot was given to chance and then drew its item."""
    otherwise: float
    """The probability that a slot is not given to chance."""
    open_to_chance: Ints
    """How many of each user's slots could be. Drawn items may leave room for more, in a list that was short."""


@dataclass(frozen=True)
class Candidates:
    """The items from which each user's list is chosen, with their scores."""

    items: Ragged
    """In each row, by falling score."""
    scores: Floats
    """Infinite for a pinned item, which every choice takes."""
    pins: Pins | None = None

    @classmethod
    def of(cls, users: int, rows: Ints, items: Ints, scores: Floats) -> "Candidates":
        """Gather pairs that come in any order, and perhaps twice."""
        once = np.unique(paired(rows, items), return_index=True)[1]
        order = once[np.lexsort((-scores[once], rows[once]))]
        return cls(Ragged(items[order], offsets_of(np.bincount(rows[order], minlength=users))), scores[order])

    @classmethod
    def union(cls, users: int, parts: Sequence[tuple[Ints, "Candidates | Lists"]]) -> "Candidates":
        """Join candidates, each of which come with the rows of their users."""
        rows = [np.arange(0), *(own[part.items.rows] for own, part in parts)]
        items = [np.arange(0), *(part.items.values for _, part in parts)]
        scores = [np.zeros(0), *(part.scores for _, part in parts)]
        return cls.of(users, np.concatenate(rows), np.concatenate(items), np.concatenate(scores))

    def pinned(self, items: Ragged, pins: Pins) -> "Candidates":
        """Put these items, one for each of the pins' slots, before the others."""
        others = ~np.isin(self.items.pairs, items.pairs)
        joined, scores = items.joined(self.items.keep(others)), np.full(len(items.values) + others.sum(), np.inf)
        scores[joined.places >= items.lengths[joined.rows]] = self.scores[others]
        return Candidates(joined, scores, pins)

    def choose(self, k: int, values: Floats | None = None, quotas: Quotas | None = None) -> Bools:
        """Mark each user's list: the best by score or by ``values``, passing over an item whose group is full."""
        rows, chosen = self.items.rows, np.zeros(len(self.scores), dtype=bool)
        order = np.arange(len(rows))
        if values is not None:
            values = values if self.pins is None else np.minimum(values, values[np.isfinite(values)].max(initial=0) + 1)
            order = best_first(rows, values)
        if quotas is None:
            chosen[order[self._places < k]] = True
            return chosen
        groups = quotas.groups.take(self.items.values[order])
        keys, cells = np.unique(paired(rows[groups.rows], groups.values), return_inverse=True)
        room, free = quotas.most[keys & 0xFFFFFFFF], np.ones(len(rows), dtype=bool)
        for _ in range(k):
            left = np.flatnonzero(free)
            first = np.ones(len(left), dtype=bool)
            first[1:] = rows[left[1:]] != rows[left[:-1]]
            picked = np.zeros(len(rows), dtype=bool)
            picked[left[first]] = True
            chosen[order[picked]], free[picked] = True, False
            room[cells[picked[groups.rows]]] -= 1
            free[groups.rows[room[cells] <= 0]] = False
        return chosen

    def lists(self, chosen: Bools, added: Floats | None = None) -> Lists:
        """Order the chosen items by their scores and what is ``added`` to each, around the slots of the pinned ones."""
        items, scores = self.items.keep(chosen), self.scores[chosen].astype(np.float32)
        if added is not None:
            scores += added[chosen]
            order = np.lexsort((-scores, items.rows))
            items, scores = items.gather(order, items.offsets), scores[order]
        if self.pins is None:
            return Lists(items, scores)
        slots, pinned = self.pins.slots, np.isinf(scores)
        free_before = items.places - slots.lengths[items.rows]
        free_before[pinned] = slots.values - slots.places
        probabilities = np.full(len(scores), self.pins.otherwise)
        probabilities[pinned], scores[pinned] = self.pins.probabilities, np.nan
        order = np.lexsort((free_before, items.rows))  # which is stable, so a pinned item comes before its equal
        probabilities = np.where(items.places < self.pins.open_to_chance[items.rows], probabilities[order], 1)
        return Lists(Ragged(items.values[order], items.offsets), scores[order], probabilities)

    @cached_property
    def _places(self) -> Ints:
        return self.items.places
