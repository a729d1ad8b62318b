"""How often each item is liked by those who meet it, where a log also says what people did not like."""

from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.clock import trusted_times
from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.data.dislikes import standing
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged

_FEWEST_DISLIKES = 50
_OF_SHOWN = 0.3
"""Where this share of the answers is no, the log records what was shown, and not only what people chose to rate."""


@dataclass(frozen=True)
class LikeRates:
    """Each item's like rate, shrunk towards that of the items that were met as often, as far as its answers are few."""

    rates: Floats
    answers: Floats
    of_shown: bool
    """Whether the log says of what was shown if it was liked. That is better evidence than what people took."""

    @classmethod
    def of(cls, shards: Shards, size: int, rated: bool = False) -> "LikeRates | None":
        """Count the training period's answers. None if too few are dislikes, or items that were shown and skipped.

        Where the dislikes are of what people chose and then ``rated`` low, they are no record of what was shown.
        """
        if shards[0].disliked is None and shards[0].skipped is None:
            return None
        yes, no, shown = np.zeros(size), np.zeros(size), not rated
        for shard in shards:
            shown |= shard.skipped is not None
            against = known_dislikes(shard.dislikes, shard.train, size)
            against = (against if shard.skipped is None else against.joined(shard.skipped)).distinct()
            no += np.bincount(against.values, minlength=size)[:size]
            yes += np.bincount(shard.train.distinct().without(against).values, minlength=size)
        if no.sum() < _FEWEST_DISLIKES or not yes.any():
            return None
        met = yes + no
        likes, dislikes = _prior(yes, met)
        return cls((yes + likes) / (met + likes + dislikes), met, shown and bool(no.sum() >= _OF_SHOWN * met.sum()))

    def of_lists(self, exposure: Ints) -> float:
        """Give the mean over the slots of lists that hold each item so often."""
        own = exposure[: len(self.rates)]
        return float(own @ self.rates / max(own.sum(), 1))


def _prior(yes: Floats, met: Floats) -> tuple[Floats, Floats]:
    """Fit a beta distribution whose mean follows an item's answers, and give it as so many likes and dislikes.

    An item is known only if it has a like, which the likelihood allows for. Otherwise rare items would look better.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, gammaln, logit

    (own_yes, own_met), items = np.unique(np.stack((yes, met))[:, yes > 0], axis=1, return_counts=True)
    centre = np.average(np.log(met.clip(1)), weights=met)

    def prior(weights: Floats, answers: Floats) -> tuple[Floats, Floats]:
        mean = expit(weights[0] + weights[1] * (np.log(answers.clip(1)) - centre))
        return mean * np.exp(weights[2]), (1 - mean) * np.exp(weights[2])

    def betaln(a: Floats, b: Floats) -> Floats:
        """SciPy's own overflows where denormal numbers are flushed, as they are in a fit."""
        return np.asarray(gammaln(a) + gammaln(b) - gammaln(a + b))

    def misfit(weights: Floats) -> float:
        a, b = prior(weights, own_met)
        seen, none = (betaln(a + each, b + own_met - each) - betaln(a, b) for each in (own_yes, 0))
        return float((weights[1] ** 2 - items @ (seen - np.log(1e-12 - np.expm1(none.clip(max=0))))) / items.sum())

    overall = logit(yes.sum() / met.sum())
    bounds = (overall - 2, overall + 2), (-1, 1), (0, 7)
    return prior(minimize(misfit, [overall, 0, 2], bounds=bounds, tol=1e-12).x, met)


def dislikes_among(dislikes: Ragged, events: Ragged, size: int) -> Ragged:
    """Keep the dislikes that came while these events did, and that none of them has undone."""
    own = standing(known_dislikes(dislikes, events, size), events)
    if own.times is None or events.times is None or not len(events.times):
        return own
    return own.keep(own.times >= events.times.min())


def known_dislikes(dislikes: Ragged, events: Ragged, size: int) -> Ragged:
    """Keep the dislikes that had been seen by the end of these events."""
    known = dislikes.values < size
    if dislikes.times is not None and events.times is not None and len(events.times):
        known &= dislikes.times <= trusted_times(events).max()
    return dislikes.keep(known)
