"""The exact end of an allocation: the few slots that prices leave wrong are mended by the cheapest swaps."""

from collections import Counter

import numpy as np

from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.policy.filter import Quotas
from tailwise.recmodels.policy.limits import Limits


class Swaps:
    """Changes some users' lists, given all users' ``exposure``. No swap takes any limit further from its bounds.

    An item of infinite value is pinned, and stays.
    """

    def __init__(
        self, items: Ragged, values: Floats, chosen: Bools, exposure: Ints, limits: Limits, quotas: Quotas | None
    ) -> None:
        self.chosen, self.exposure = chosen.copy(), exposure.copy()
        self._items, self._limits, self._quotas = items, limits, quotas
        self._values, self._counts = values, limits.counts(exposure)

    def mend(self, most_cost: float) -> None:
        """Make the swaps that bring a limit nearer to its bounds and lose at most this much of score less price."""
        items, values, chosen, limits = self._items, self._values, self.chosen, self._limits
        misses, own = limits.misses(self.exposure), limits.of_item
        over, under = (own.count(sign * misses[own.values] > 0)[items.values] > 0 for sign in (1, -1))
        worst_in, best_out = np.full(len(items), np.inf), np.full(len(items), -np.inf)
        np.minimum.at(worst_in, items.rows[chosen], values[chosen])
        np.maximum.at(best_out, items.rows[~chosen], values[~chosen])
        costs = np.where(chosen, -best_out[items.rows], worst_in[items.rows]) + np.where(chosen, values, -values)
        hopeful = np.flatnonzero(np.where(chosen, over, under) & (costs <= most_cost) & np.isfinite(values))
        for entry in hopeful[np.argsort(costs[hopeful], kind="stable")].tolist():
            if self._is_wrong(entry):
                self._swap_cheapest(entry, most_cost)

    def _is_wrong(self, entry: int) -> bool:
        own, limits = _row(self._limits.of_item, self._items.values[entry]), self._limits
        if self.chosen[entry]:
            return any(self._counts[limit] > limits.caps[limit] for limit in own)
        return any(self._counts[limit] < limits.floors[limit] for limit in own)

    def _swap_cheapest(self, entry: int, most_cost: float) -> None:
        row, leaves = self._items.rows[entry], bool(self.chosen[entry])
        entries = np.arange(*self._items.offsets[row : row + 2])
        others = entries[(self.chosen[entries] != leaves) & np.isfinite(self._values[entries])]
        costs = (self._values[entry] - self._values[others]) * (1 if leaves else -1)
        listed = self._items.values[entries[self.chosen[entries]]]
        for other in others[np.argsort(costs, kind="stable")][: np.count_nonzero(costs <= most_cost)].tolist():
            going, coming = (entry, other) if leaves else (other, entry)
            out, into = self._items.values[going], self._items.values[coming]
            before, after = (set(_row(self._limits.of_item, item)) for item in (out, into))
            if self._helps(before - after, after - before) and self._fits(listed, out, into):
                self.chosen[going], self.chosen[coming] = False, True
                self.exposure[[out, into]] += -1, 1
                self._counts[list(before)] -= 1
                self._counts[list(after)] += 1
                return

    def _helps(self, losing: set[int], gaining: set[int]) -> bool:
        counts, floors, caps = self._counts, self._limits.floors, self._limits.caps
        if any(counts[at] <= floors[at] for at in losing) or any(counts[at] >= caps[at] for at in gaining):
            return False
        return any(counts[at] > caps[at] for at in losing) or any(counts[at] < floors[at] for at in gaining)

    def _fits(self, listed: Ints, out: int, into: int) -> bool:
        if self._quotas is None:
            return True
        held = Counter(group for item in listed if item != out for group in _row(self._quotas.groups, item))
        return all(held[group] < self._quotas.most[group] for group in _row(self._quotas.groups, into))


def _row(rows: Ragged, row: int) -> list[int]:
    return list(rows.values[rows.offsets[row] : rows.offsets[row + 1]].tolist())
