"""How sure a difference is: a bootstrap over users, and a t-test over seeds."""

from collections.abc import Callable, Sequence

import numpy as np

from tailwise.recmodels.data.ragged import Floats

BUCKETS = 2048
"""More users than this are dealt at random into this many buckets, which are then resampled whole."""
_RESAMPLES = 2000

Interval = dict[str, float | None]
"""``value``, and the ``low`` and ``high`` ends of its 95% interval. None stands for undefined."""


class Bootstrap:
    """One set of resamples of users or buckets. All sums are resampled alike, so comparisons are paired."""

    def __init__(self, units: int) -> None:
        rng = np.random.default_rng(0)
        size = min(units, BUCKETS)
        self._buckets = rng.permutation(units) % size
        drawn = rng.multinomial(size, np.full(size, 1 / size), _RESAMPLES)
        self._times = np.vstack((np.ones(size), drawn))

    def interval(self, statistic: Callable[..., Floats], *columns: Floats, comparisons: int = 1) -> Interval:
        """Give the interval of a function of the columns' totals. Each column has a number per unit.

        With several ``comparisons`` it is widened, by Bonferroni's rule, so that all hold together at 95%.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            values = statistic(*(self._times @ np.bincount(self._buckets, column) for column in columns))
        resampled = values[1:][np.isfinite(values[1:])]
        if not np.isfinite(values[0]):
            return dict.fromkeys(("value", "low", "high"))
        # One unit has no spread to show, and where many resamples are undefined the rest would mislead.
        tail = 2.5 / comparisons
        sure = len(self._buckets) > 1 and len(resampled) >= 0.975 * _RESAMPLES
        low, high = np.percentile(resampled, [tail, 100 - tail]).tolist() if sure else (None, None)
        return {"value": float(values[0]), "low": low, "high": high}

    def change(self, before: Floats, after: Floats) -> Interval:
        """Give the interval of a total's relative change."""
        return self.interval(lambda a, b: b / a - 1, before, after)


def seeds_p(base: Sequence[float], other: Sequence[float]) -> float | None:
    """Give p of a two-sided t-test, paired by seed, or None if nothing varies. ``other`` may be one value for all."""
    from scipy import stats  # which takes a second, and every command imports this module

    differences = np.subtract(other, base)  # a model that no seed changes has one value for all
    return float(stats.ttest_1samp(differences, 0).pvalue) if np.ptp(differences) > 1e-12 else None


def effective_size(weights: Floats) -> float:
    """Give Kish's effective size: as many equally weighted users would give a mean as steady."""
    return float(weights.sum() ** 2 / (weights @ weights))


def written(interval: Interval) -> str:
    """Write a relative change with its interval, in per cent."""
    if interval["value"] is None:
        return "undefined"
    ends = "" if interval.get("low") is None else f" ({interval['low']:+.1%} to {interval['high']:+.1%})"
    return f"{interval['value']:+.1%}{ends}"
