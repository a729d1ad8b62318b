"""Floors and caps on live traffic: each group's price follows how far the lists so far have missed its limit."""

import numpy as np

from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.policy.exposure import Exposure
from tailwise.recmodels.sources.catalogue import Catalogue

_MOST_OWED, _URGENT = 120, 100
"""Slots. No group owes more than the first, and from the second on no written list is served."""
_STEP, _FIRST_PRICE = 5, 0.1
"""A price moves with each so many slots that are owed. It starts as high as this, and soon doubles every third step."""
_WRITTEN_SLACK = 0.005
"""Written lists keep the limits all together, but any run of them misses by chance. So they may miss by this share."""


class RunningPrices:
    """Counts the slots that groups get, and adds to the prices of the run's allocation what that demands.

    A price grows faster the more is owed, so the debt stays small whatever the scale of the model's scores.
    """

    def __init__(self, exposure: Exposure, catalogue: Catalogue) -> None:
        self._groups = Ragged(np.arange(0), np.zeros(len(catalogue) + 1, dtype=np.int64))
        shares: list[tuple[float, float]] = []
        for name in dict.fromkeys((*exposure.caps, *exposure.floors)):
            own, names = exposure.groups(catalogue, name)
            self._groups = self._groups.joined(Ragged(own.values + len(shares), own.offsets))
            shares += [(exposure.caps.get(name, 1), exposure.floors.get(name, 0))] * len(names)
        self._shares = np.array(shares, dtype=float).reshape(-1, 2).T
        self._owed = np.zeros_like(self._shares)
        """The slots over each group's cap, and those under its floor."""
        self._levels = np.zeros(len(shares))
        self._steerable: tuple[Bools, Bools] | None = None
        self.prices: Floats | None = None
        """Each item's, or None while none has one."""

    @property
    def urgent(self) -> bool:
        """Whether lists that cannot follow the prices should give way to ones that can."""
        return bool((self._owed >= _URGENT).any())

    def count(self, items: Ints, closed: Bools, written: bool = False) -> None:
        """Count some lists' slots, but not for a group that holds all or none of the items that they could list."""
        if self._steerable is None or not np.array_equal(closed, self._steerable[0]):
            members = np.bincount(self._groups.values, ~closed[self._groups.rows], len(self._levels))
            self._steerable = closed, (members > 0) & (members < np.count_nonzero(~closed))
        got = np.bincount(self._groups.take(items).values, minlength=len(self._levels))
        missed = (got - len(items) * self._shares) * [[1], [-1]] - written * _WRITTEN_SLACK * len(items)
        missed = np.where(self._steerable[1], missed, -1)  # so the debt of a group that has sold out lapses
        self._owed = np.clip(self._owed + missed, 0, _MOST_OWED)
        over, under = self._owed // _STEP
        if not np.array_equal(levels := over - under, self._levels):
            of_groups, own = 4 * _FIRST_PRICE * np.sinh(levels / 4), self._groups
            prices = np.asarray(np.bincount(own.rows, of_groups[own.values], len(own)), dtype=float)
            self._levels, self.prices = levels, prices if levels.any() else None
