"""Negatives for the training histories that are in memory."""

from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.data.sampling import UnseenItems
from tailwise.recmodels.settings.model import ModelSettings

DEALT_FROM = 50_000
"""Items. In such a catalogue, Adam's moments have forgotten a shared negative long before it is drawn again."""


@dataclass(frozen=True)
class SamplerInput:
    """What a sampler may know."""

    settings: ModelSettings
    counts: Floats
    train: Ragged
    epoch: int
    skipped: Ragged | None = None


class Uniform:
    """Each position's own negatives, from outside its user's whole training history."""

    def __init__(self, source: SamplerInput) -> None:
        self.outside = UnseenItems(source.train, len(source.counts))

    def draw(self, rows: Ints, positives: Ints, n: int, rng: np.random.Generator) -> Ints:
        return self.outside.sample(rows, n, rng)

    def shares(self, rows: Ints, n: int) -> Floats | None:
        """Give how many of its user's pairs each drawn column stands for, where a head needs that."""
        return None


class SharedNegatives:
    """Negatives that a whole batch shares, so that hundreds cost one matrix product."""

    def __init__(self, source: SamplerInput, n: int) -> None:
        self._n, self._items = n, len(source.counts)
        # Dealt uniform negatives alone learn less than the bestsellers know.
        deals = source.settings.parts.loss == "sampled_softmax" and self._items >= DEALT_FROM
        self._popular = {"auto": n // 2 * deals, "uniform": 0, "popularity": n, "mixed": n // 2}[
            source.settings.sampler
        ]
        self._running = np.cumsum(source.counts)
        share = self._popular / n
        chances = (1 - share) / self._items + share * np.maximum(source.counts, 1) / self._running[-1]
        self.log_q = np.log(chances).astype(np.float32) if share and source.settings.log_q else None

    def draw(self, rng: np.random.Generator) -> Ints:
        popular = np.searchsorted(self._running, rng.random(self._popular) * self._running[-1], side="right")
        return np.concatenate((popular, rng.integers(self._items, size=self._n - self._popular)))

    def dealt(self, candidates: Ints, rng: np.random.Generator) -> Ints | None:
        """Deal a batch's positives, and its uniform own negatives, to groups of its positions as their negatives.

        In a large catalogue an item is a positive far more often than a shared negative. Adam moves a rarely touched
        row equally far each time, so all rows would drift one way. Dealt, each is a negative in the same step.
        """
        sizes = self._popular, self._n - self._popular
        groups = len(candidates) // max(sizes)
        if groups < 2 or self._items < DEALT_FROM:
            return None
        parts = (
            rng.permutation(own)[: groups * n].reshape(groups, n) for own, n in zip(candidates.T, sizes, strict=True)
        )
        return np.concatenate(list(parts), axis=1)


class EveryItem(SharedNegatives):
    """Every item once."""

    def draw(self, rng: np.random.Generator) -> Ints:
        return np.arange(self._items)
