"""How training histories divide into examples, which are what a batch size counts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.ragged import Ints, Ragged, offsets_of, spans


@dataclass(frozen=True)
class Positions:
    rows: Ints
    events: Ints
    """Where each positive is among the training values."""
    histories: Ragged | None = None


class Examples(ABC):
    @abstractmethod
    def of(self, train: Ragged) -> Ints:
        """A number that names each example in ``train``."""

    @abstractmethod
    def positions(self, train: Ragged, examples: Ints) -> Positions: ...


class Events(Examples):
    """Each event is an example."""

    def of(self, train: Ragged) -> Ints:
        return np.arange(len(train.values))

    def positions(self, train: Ragged, examples: Ints) -> Positions:
        return Positions(train.rows[examples], examples)


@dataclass(frozen=True)
class NextItems(Examples):
    """Each user with two events or more is an example: each of their newest items predicts the next."""

    max_len: int

    def of(self, train: Ragged) -> Ints:
        return np.flatnonzero(train.lengths > 1)

    def positions(self, train: Ragged, examples: Ints) -> Positions:
        lengths = np.minimum(train.lengths[examples] - 1, self.max_len)
        events = spans(train.offsets[examples + 1] - lengths, lengths)
        return Positions(np.repeat(examples, lengths), events, Ragged(train.values[events - 1], offsets_of(lengths)))
