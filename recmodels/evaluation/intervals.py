"""Standard errors and 95% intervals, paired by user.

Every figure with an interval is a weighted mean over users, or a function of a few such means. ``Means`` holds them as
sums that shards add. An ``Estimate`` knows how much each user adds to its error, so the error of a difference or a
ratio follows by the delta method, and what two models have in common cancels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import TypedDict

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.data.sampling import fixed_uniform

BUCKETS = 8192
"""A user's bucket is their number modulo this. On a smaller log each user has their own."""
_STORED_BUCKETS = 128
_STREAM = 3


def z_score(comparisons: int = 1) -> float:
    """Give the standard errors on each side of a 95% interval. Bonferroni's rule makes several hold together."""
    return NormalDist().inv_cdf(1 - 0.025 / comparisons)


class Interval(TypedDict):
    """A figure and the ends of its 95% interval. None stands for undefined, as with too few users."""

    value: float | None
    low: float | None
    high: float | None


UNDEFINED = Interval(value=None, low=None, high=None)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A figure measured on a sample of users, with its error. ``Estimate(0.3)`` is one whose error is unknown."""

    value: float
    influence: Floats = field(default_factory=lambda: np.zeros(1))
    """Each bucket's share of the error. Two estimates must have the same buckets to be combined."""
    has_interval: bool = False

    @classmethod
    def mean(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        """Average estimates of the same users, such as those of a model's seeds."""
        total = sum(estimates[1:], estimates[0])
        return cls(total.value / len(estimates), total.influence / len(estimates), total.has_interval)

    @classmethod
    def from_stored(cls, value: float, influence: Sequence[float]) -> "Estimate":
        """Read back ``stored_influence``. The result can be combined only with others that were stored."""
        return cls(value, np.array(influence), any(influence))

    def stored_influence(self) -> list[float]:
        """Give the influence in few enough buckets to keep as JSON."""
        folded = (fixed_uniform(np.arange(len(self.influence)), _STREAM, 1)[:, 0] * _STORED_BUCKETS).astype(np.int64)
        return [round(share, 9) for share in np.bincount(folded, self.influence, _STORED_BUCKETS).tolist()]

    def __add__(self, other: "Estimate") -> "Estimate":
        both = self.has_interval and other.has_interval
        return Estimate(self.value + other.value, self.influence + other.influence, both)

    def __sub__(self, other: "Estimate") -> "Estimate":
        both = self.has_interval and other.has_interval
        return Estimate(self.value - other.value, self.influence - other.influence, both)

    def times(self, factor: float) -> "Estimate":
        return Estimate(factor * self.value, factor * self.influence, self.has_interval)

    @property
    def error(self) -> float:
        """The standard error, or 0 if it is unknown."""
        return float(np.linalg.norm(self.influence))

    def exceeds(self, other: "Estimate", errors: float = z_score()) -> bool:
        """Whether it is above the other by over so many standard errors of the difference: by default significantly."""
        gain = self - other
        return gain.value > errors * gain.error

    def interval(self, comparisons: int = 1) -> Interval:
        """Give the 95% interval, widened if it is one of several ``comparisons``."""
        if not self.has_interval:
            return Interval(value=self.value, low=None, high=None)
        reach = z_score(comparisons) * self.error
        return Interval(value=self.value, low=self.value - reach, high=self.value + reach)

    def change_from(self, base: "Estimate", comparisons: int = 1) -> Interval:
        """Give the relative change from a base, with its interval.

        For positive figures it is the interval of the ratio's logarithm, as a rate that few hits put too low has too
        small an error of its own.
        """
        if not base.value:
            return UNDEFINED.copy()
        gain, size = self - base, abs(base.value)
        if not gain.has_interval or min(self.value, base.value) <= 0:
            change = Estimate(gain.value / size, gain.influence / size, gain.has_interval).interval(comparisons)
            if gain.has_interval and self.value == self.error == 0 < base.value:  # no more than all can be lost
                change["low"] = -1.0
            return change
        ratio, error = self.value / size, np.linalg.norm(self.influence / self.value - base.influence / size)
        reach = float(np.exp(z_score(comparisons) * error))
        return Interval(value=ratio - 1, low=ratio / reach - 1, high=ratio * reach - 1)


@dataclass(frozen=True, eq=False)
class Means:
    """Several weighted means over users, such as one at each knob, held as sums that shards and workers add."""

    sums: Floats
    """(2, means, BUCKETS): of weight × value, and of weight."""

    @classmethod
    def empty(cls, means: int = 1) -> "Means":
        return cls(np.zeros((2, means, BUCKETS)))

    def __add__(self, other: "Means") -> "Means":
        return Means(self.sums + other.sums)

    def __getitem__(self, place: int) -> Estimate:
        """Give one mean. It is 0 where nothing was counted."""
        return ratio_of(*self.sums[:, place])

    def estimates(self) -> list[Estimate]:
        return [self[place] for place in range(self.sums.shape[1])]

    def count(self, users: Ints, values: Floats, weights: Floats) -> None:
        """Add observations, by their users' numbers. The others are (observations,) or (means, observations)."""
        cells = np.arange(self.sums.shape[1])[:, None] * BUCKETS + users % BUCKETS
        for sums, terms in zip(self.sums, (weights * values, weights), strict=True):
            np.add.at(sums.reshape(-1), cells.ravel(), np.broadcast_to(terms, cells.shape).ravel())

    @property
    def weights(self) -> Floats:
        """The total weight behind each mean."""
        return np.asarray(self.sums[1].sum(1))


def ratio_of(totals: Floats, weights: Floats) -> Estimate:
    """Estimate a weighted mean from each user's, or each bucket's, sum of weight × value and sum of weight."""
    units, weight = int(np.count_nonzero(weights > 0)), float(weights.sum())
    value = float(totals.sum()) / weight if units else 0.0
    if units < 2:
        return Estimate(value, np.zeros(len(weights)))
    return Estimate(value, (totals - value * weights) * (np.sqrt(units / (units - 1)) / weight), True)


def significantly_below(change: Interval) -> bool:
    return change["high"] is not None and change["high"] < 0


def significantly_above(change: Interval) -> bool:
    return change["low"] is not None and change["low"] > 0


def seeds_p(base: Sequence[float], other: Sequence[float]) -> float | None:
    """Give p of a two-sided t-test, paired by seed, or None if nothing varies. ``other`` may be one value for all."""
    from scipy import stats  # which takes a second, and every command imports this module

    differences = np.subtract(other, base)  # a model that no seed changes has one value for all
    return float(stats.ttest_1samp(differences, 0).pvalue) if np.ptp(differences) > 1e-12 else None


def effective_size(weights: Floats) -> float:
    """Give Kish's effective size: as many equally weighted users would give a mean as steady."""
    return float(weights.sum() ** 2 / (weights @ weights))


def written(change: Interval) -> str:
    """Write a relative change with its interval: in per cent, or from tenfold on as a factor."""
    value, low, high = change["value"], change.get("low"), change.get("high")
    if value is None:
        return "undefined"
    lead, form, start = ("a factor of ", ",.1f", 1) if value >= 9 else ("", "+.1%", 0)
    ends = "" if low is None or high is None else f" ({start + low:{form}} to {start + high:{form}})"
    return f"{lead}{start + value:{form}}{ends}"
