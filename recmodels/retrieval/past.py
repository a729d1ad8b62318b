"""The events before a cut, which are all that a source may learn from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailwise.recmodels.data.clock import present, trusted_times
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged


@dataclass(frozen=True)
class Past:
    """All users' events up to one moment, in a catalogue of ``size`` items. Some of those may have no event yet."""

    events: Ragged
    size: int
    span_share: float
    """The share of the events that falls into one live span."""
    dislikes: Ints
    """An item for each dislike or return."""

    @cached_property
    def counts(self) -> Floats:
        return np.bincount(self.events.values, minlength=self.size).astype(float)

    @cached_property
    def now(self) -> float:
        """In Unix seconds, or 0 for a log without times."""
        return 0.0 if self.events.times is None else present(self.events)

    @cached_property
    def ages(self) -> Floats:
        """Each event's age in live spans, on a clock that ticks once for each event of the log.

        Such a clock stands still at night. Without times, each user's own events stand for the whole log.
        """
        events = self.events
        if events.times is None:
            return np.asarray(events.ages / events.lengths[events.rows] / self.span_share)
        _, instant, sizes = np.unique(trusted_times(events), return_inverse=True, return_counts=True)
        later = len(instant) - np.cumsum(sizes)
        return np.asarray(later[instant] / (self.span_share * len(instant)))

    @cached_property
    def newest(self) -> Ints:
        """The place among the events of each user's newest one with each of their items."""
        return np.asarray(len(self.events.values) - 1 - np.unique(self.events.pairs[::-1], return_index=True)[1])
