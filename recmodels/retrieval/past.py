"""The events before a cut, which are all that a source may learn from. A large log is read a block at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tailwise.recmodels.compute import group
from tailwise.recmodels.compute.shelf import Shelf
from tailwise.recmodels.data.clock import horizon, present, trusted_times
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

T = TypeVar("T")

HALF_LIFE = 6.0
"""In live spans, of an event that tells which items go together."""
_RECENT = 3.0
"""Likewise, of an event in an item's recent count."""
_LEAST_WEIGHT = 0.02
"""Even the oldest event places its item."""
_LONGEST = 1000
"""Only so many of a user's newest items make pairs, so that a heavy user costs a bounded time."""


def faded(ages: Floats) -> Floats:
    """Give the weights of events of these ages."""
    return np.maximum(np.exp2(-ages / HALF_LIFE), _LEAST_WEIGHT)


@dataclass(frozen=True)
class Block:
    """Some users with all their events."""

    events: Ragged
    size: int
    ages: Floats
    """Each event's, in live spans."""
    newest: Ints
    """The place among the events of each user's newest one with each of their items, by user and then by item."""

    def matrix(self, weigh: Callable[[Floats], Floats] = faded) -> "csr_matrix":
        """Give a cell for each user and item taken, weighed by its age and worth. Those above 0 have a mean of 1."""
        from scipy.sparse import csr_matrix

        events = self.events
        at = self.newest[events.ages[self.newest] < _LONGEST] if events.lengths.max() > _LONGEST else self.newest
        weights = weigh(self.ages[at]) * (1 if events.worth is None else events.worth[at])
        at, weights = at[weights > 0], weights[weights > 0]
        offsets = np.searchsorted(events.rows[at], np.arange(len(events) + 1)).astype(np.int32)
        cells = (weights * len(at) / max(weights.sum(), 1e-30)).astype(np.float32)
        return csr_matrix((cells, events.values[at].astype(np.int32), offsets), (len(events), self.size))


class Past:
    """All users' events up to one moment, in a catalogue of ``size`` items. Some of those may have no event yet.

    Ages are on a clock that ticks once for each event of the log, and so stands still at night. Without times, each
    user's own events stand for the whole log.
    """

    def __init__(
        self,
        sample: Ragged,
        size: int,
        span_share: float,
        dislikes: Ints,
        blocks: Iterable[tuple[Ragged, Ints]] | None = None,
    ) -> None:
        """``span_share`` of the events fall into one live span, and ``dislikes`` has an item for each dislike.

        The ``sample`` is the whole log, unless there are ``blocks``: this worker's share of all events and dislikes.
        """
        self.sample, self.size, self._span_share = sample, size, span_share
        self.shared = blocks is not None
        """Whether the workers divide the log between them. If not, each has all of it."""
        self.now = 0.0 if sample.times is None else present(sample)
        """In Unix seconds, or 0 for a log without times."""
        self._ticks = np.arange(0) if sample.times is None else np.sort(trusted_times(sample))
        self._horizon = np.inf if sample.times is None else horizon(sample)
        self._blocks, (counts, recent, disliked), last = Shelf[Block](self.shared), np.zeros((3, size)), 0
        for events, against in [(sample, dislikes)] if blocks is None else blocks:
            counts += np.bincount(events.values, minlength=size)
            disliked += np.bincount(against, minlength=size)
            if events.times is not None:
                last = events.times.max(initial=last, where=events.times <= self._horizon)
            if len(events.values):
                self._blocks.put(block := self._block(events))
                recent += np.bincount(events.values, np.exp2(-block.ages / _RECENT), size)
        self.counts, self.dislikes = self.total(counts), self.total(disliked)
        self.recent_counts = self.total(recent)
        self.last = int(max(self.everyones(last)))
        """The time of the last event whose clock can be trusted."""

    def blocks(self) -> Iterator[Block]:
        """Give this worker's blocks."""
        return self._blocks.read()

    def total(self, own: Floats) -> Floats:
        """Add up what each worker has counted in its blocks."""
        return group.total(own) if self.shared else own

    def everyones(self, own: T) -> list[T]:
        """Give what each worker has found in its blocks."""
        return group.everyones(own) if self.shared else [own]

    def picked(self, pick: Callable[[Block], T], join: Callable[[list[T]], T]) -> T:
        """Pick something of bounded size from each block, and ``join`` such picks into one that is no larger."""
        found: list[T] = []
        for block in self.blocks():
            found = [join([*found, pick(block)]) if found else pick(block)]
        found = [each for own in self.everyones(found) for each in own]
        return found[0] if len(found) == 1 else join(found)

    def _block(self, events: Ragged) -> Block:
        if events.times is None:
            ages = events.ages / events.lengths[events.rows]
        else:
            times = np.where(events.times > self._horizon, self._ticks[0], events.times)
            instants, at = np.unique(times, return_inverse=True)
            ages = 1 - np.searchsorted(self._ticks, instants, "right")[at] / len(self._ticks)
        newest = len(events.values) - 1 - np.unique(events.pairs[::-1], return_index=True)[1]
        return Block(replace(events, baskets=None), self.size, ages / self._span_share, newest)
