"""The examples of an epoch after a warm start: all that have a new event, and a fresh sample of the others."""

from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.batching.examples import Examples
from tailwise.recmodels.data.ragged import Bools, Ragged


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
