"""How often each item is liked by those who meet it, where a log also says what people did not like."""

from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.clock import trusted_times
from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged

_FEWEST_DISLIKES = 50
_OF_SHOWN = 0.3
"""Where this share of the answers is no, the log records what was shown, and not only what people chose to rate."""
_LEAST_DOUBT, _MOST_DOUBT = 1e-3, 0.5
"""Bounds on the correlation of two answers to one item."""


@dataclass(frozen=True)
class LikeRates:
    """Each item's like rate, shrunk towards that of the items that were met as often, as far as its answers are few."""

    rates: Floats
    of_shown: bool
    """Whether the log says of what was shown if it was liked. That is better evidence than what people took."""

    @classmethod
    def of(cls, shards: Shards, size: int) -> "LikeRates | None":
        """Count the training period's answers. None if too few are dislikes, or items that were shown and skipped."""
        yes, no = np.zeros(size), np.zeros(size)
        for shard in shards:
            against = known_dislikes(shard.dislikes, shard.train, size)
            against = (against if shard.skipped is None else against.joined(shard.skipped)).distinct()
            no += np.bincount(against.values, minlength=size)[:size]
            yes += np.bincount(shard.train.distinct().without(against).values, minlength=size)
        if no.sum() < _FEWEST_DISLIKES or not yes.any():
            return None
        met = yes + no
        x = np.column_stack((np.ones(size), np.log1p(met)))
        line = np.linalg.lstsq(x * np.sqrt(met)[:, None], yes / np.sqrt(np.maximum(met, 1)))[0]
        usual = np.clip(x @ line, yes.sum() / met.sum() / 4, 0.999)
        variance = usual * (1 - usual)
        # By the method of moments: what the items' errors hold beyond the noise of single answers.
        beyond = np.square(yes - met * usual) - met * variance
        pairs = np.maximum(met - 1, 0)
        doubt = np.sum(beyond / np.maximum(met, 1)) / max(pairs @ variance, 1e-9)
        prior = 1 / np.clip(doubt, _LEAST_DOUBT, _MOST_DOUBT) - 1
        return cls((yes + prior * usual) / (met + prior), bool(no.sum() >= _OF_SHOWN * met.sum()))

    def of_lists(self, exposure: Ints) -> float:
        """Give the mean over the slots of lists that hold each item so often."""
        own = exposure[: len(self.rates)]
        return float(own @ self.rates / max(own.sum(), 1))


def known_dislikes(dislikes: Ragged, events: Ragged, size: int) -> Ragged:
    """Keep the dislikes that had been seen by the end of these events."""
    known = dislikes.values < size
    if dislikes.times is not None and events.times is not None and len(events.times):
        known &= dislikes.times <= trusted_times(events).max()
    return dislikes.keep(known)
