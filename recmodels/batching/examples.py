"""How training histories divide into examples, which are what a batch size counts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.ragged import Bools, Ints, Ragged, offsets_of, spans


@dataclass(frozen=True)
class Positions:
    """The events that a batch predicts, each with its user's row and any history that predicts it."""

    rows: Ints
    events: Ints
    """Where each positive is among the training values."""
    histories: Ragged | None = None
    masked: Bools | None = None
    """The values of ``histories`` that are hidden and are the positions. Without it, each value is a position."""


class Examples(ABC):
    """A way to divide training histories into examples."""

    @abstractmethod
    def of(self, train: Ragged) -> Ints:
        """A number that names each example in ``train``."""

    @abstractmethod
    def positions(self, train: Ragged, examples: Ints, rng: np.random.Generator | None = None) -> Positions: ...

    def newest(self, train: Ragged, examples: Ints) -> Ints:
        """Find each example's newest event among the training values."""
        return examples


class SingleEvents(Examples):
    """Each event is an example."""

    def of(self, train: Ragged) -> Ints:
        return np.arange(len(train.values))

    def positions(self, train: Ragged, examples: Ints, rng: np.random.Generator | None = None) -> Positions:
        return Positions(train.rows[examples], examples)


@dataclass(frozen=True)
class NextItems(Examples):
    """Each window of a history is an example, in which every item predicts the next.

    Windows are cut from the newest item backwards. The newest is named by its row, and each older one by the number
    of rows more than the one after it.
    """

    max_len: int
    all_windows: bool = False

    def of(self, train: Ragged) -> Ints:
        windows = -(-np.maximum(train.lengths - 1, 0) // self.max_len)
        windows = windows if self.all_windows else np.minimum(windows, 1)
        return spans(np.zeros_like(windows), windows) * len(train) + np.repeat(np.arange(len(train)), windows)

    def positions(self, train: Ragged, examples: Ints, rng: np.random.Generator | None = None) -> Positions:
        rows, lengths, events = self._windows(train, examples, unused=1)
        return Positions(np.repeat(rows, lengths), events, train.gather(events - 1, offsets_of(lengths)))

    def newest(self, train: Ragged, examples: Ints) -> Ints:
        newer, rows = np.divmod(examples, max(len(train), 1))
        found: Ints = train.offsets[rows + 1] - 1 - newer * self.max_len
        return found

    def _windows(self, train: Ragged, examples: Ints, unused: int) -> tuple[Ints, Ints, Ints]:
        """Give each window's row and length, and their events. A history's ``unused`` oldest events are in none."""
        newer, rows = np.divmod(examples, len(train))
        lengths = np.minimum(train.lengths[rows] - unused - newer * self.max_len, self.max_len)
        return rows, lengths, spans(train.offsets[rows + 1] - newer * self.max_len - lengths, lengths)


@dataclass(frozen=True)
class MaskedItems(NextItems):
    """Each window is an example, in which some items are hidden and the others predict them.

    The newest is always among the hidden, since that is what ranking asks for.
    """

    share: float = 0.2

    def positions(self, train: Ragged, examples: Ints, rng: np.random.Generator | None = None) -> Positions:
        assert rng is not None
        rows, lengths, events = self._windows(train, examples, unused=0)
        histories = train.gather(events, offsets_of(lengths))
        masked = (rng.random(len(events)) < self.share) | (histories.ages == 0)
        return Positions(rows[histories.rows[masked]], events[masked], histories, masked)


@dataclass(frozen=True)
class Replay:
    """Picks an epoch's examples after a warm start: all new ones, and a ``share`` of the old."""

    kind: Examples
    recent_from: int
    """In Unix seconds."""
    share: float

    def chosen(self, train: Ragged, rng: np.random.Generator) -> Bools:
        """Mark some of a shard's examples, equally many with any generator."""
        examples = self.kind.of(train)
        if train.times is None:
            return np.ones(len(examples), dtype=bool)
        marks: Bools = train.times[self.kind.newest(train, examples)] >= self.recent_from
        older = np.flatnonzero(~marks)
        marks[rng.choice(older, int(np.ceil(self.share * len(older))), replace=False)] = True
        return marks
