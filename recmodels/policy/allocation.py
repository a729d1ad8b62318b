"""Allocating all users' places at once. The users lie in parts, which give and take only numbers per item."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.policy.limits import Limits, Prices
from tailwise.recmodels.policy.pools import Pools
from tailwise.recmodels.policy.rules import Quotas
from tailwise.recmodels.policy.swaps import Swaps

ROUNDS = 30
"""Of price changes, after each draw of candidates."""
_DRAWS = 6
_REACH = 2.0
"""How far a price may grow after the first draw, in units of the score. Beyond, the pools no longer tell."""
_COSTS = (0.02, 0.2, 1.0, np.inf, np.inf)
"""The most that a swap may cost, in each pass over the parts. So the first part does not pay for all."""
_SHORT_HISTORY, _USUAL_HISTORY = 8, 32
_SPARE_USERS = 3
"""An item's floor draws this many times as many users as a part needs for it, and this many more."""


class Parts(Protocol):
    """All users, wherever their parts are kept. Each method gives the places that every item then has."""

    def draw(self, prices: Floats, floors: Floats) -> Ints:
        """Add to each pool the best items at these prices, and give each item with a floor to its likeliest users."""

    def choose(self, prices: Floats) -> Ints:
        """Choose each list from its pool."""

    def mend(self, exposure: Ints, limits: Limits, prices: Floats, most_cost: float) -> Ints:
        """Let one part after another make its ``Swaps``."""


@dataclass(frozen=True)
class Allocated:
    prices: Floats
    """Of each item. Lists that are ranked by score less price nearly keep to the limits."""
    exposure: Ints


def allocate(parts: Parts, limits: Limits) -> Allocated:
    """Leave lists in the parts that keep to the limits, or as nearly as swaps can bring them."""
    prices, floors = Prices(limits), limits.floors[: len(limits.of_item)]
    missed = np.inf
    for draw in range(1, _DRAWS + 1):
        exposure = parts.draw(prices.of_items, floors * draw)
        prices.restart(_REACH * draw)
        for _ in range(ROUNDS):
            if not prices.adjust(exposure):
                break
            exposure = parts.choose(prices.of_items)
        # Pools that were drawn at other prices may lack what is best at these.
        stale = prices.of_items.any() if draw == 1 else prices.strained and draw < _DRAWS - 1
        for _ in range(ROUNDS):
            if not prices.relax(exposure):
                break
            exposure = parts.choose(prices.of_items)
        if stale:
            continue
        for most_cost in _COSTS:
            if limits.misses(exposure).any():
                exposure = parts.mend(exposure, limits, prices.of_items, most_cost)
        before, missed = missed, np.abs(limits.misses(exposure)).sum()
        if not missed or missed >= before:
            break
    return Allocated(prices.of_items, exposure)


def stakes_of(histories: Ragged) -> Floats:
    """Give what a unit of each user's score is worth. A place that an active user loses costs more hits."""
    return np.sqrt(np.maximum(histories.lengths, _SHORT_HISTORY) / _USUAL_HISTORY)


def floor_candidates(
    blocks: Iterable[tuple[Ints, Tensor]], stakes: Floats, prices: Floats, floors: Floats, k: int
) -> tuple[Ints, Pools]:
    """Find for each item with a floor the users whose last place it misses least. ``floors`` are this part's shares.

    Each block has its users' rows and their (users, items) scores.
    """
    items = np.flatnonzero(floors)
    wanted, users = int(np.ceil(_SPARE_USERS * (floors.max(initial=0) + 1))), 0
    margins = scores = torch.zeros(0, len(items))
    owners = margins.long()
    for rows, block in blocks:
        stake = block.new_tensor(stakes[rows, None])
        last = largest(stake * block - block.new_tensor(prices), k)[0][:, -1:].nan_to_num(neginf=0)
        own, users = block[:, items].cpu(), max(users, rows.max() + 1)
        margins, places = torch.cat((margins, stake.cpu() * own - last.cpu())).topk(
            min(wanted, len(margins) + len(rows)), dim=0
        )
        scores = torch.cat((scores, own)).gather(0, places)
        owners = torch.cat((owners, torch.tensor(rows)[:, None].expand_as(own))).gather(0, places)
    real = scores.isfinite().numpy()
    found = owners.numpy()[real], items[real.nonzero()[1]], scores.double().numpy()[real]
    return np.arange(users), Pools.of(users, *found)


@dataclass
class Part:
    """Some users' candidates, and their lists as they stand."""

    drawn: Pools
    pools: Pools
    """The same, with the scores by which lists are chosen."""
    stakes: Floats
    chosen: Bools

    def choose(self, k: int, prices: Floats, quotas: Quotas | None) -> Ints:
        self.chosen = self.pools.choose(k, self.pools.priced(prices, self.stakes), quotas)
        return np.bincount(self.pools.items.values[self.chosen], minlength=len(prices))

    def mend(self, exposure: Ints, limits: Limits, prices: Floats, most_cost: float, quotas: Quotas | None) -> Ints:
        swaps = Swaps(self.pools.items, self.pools.priced(prices, self.stakes), self.chosen, exposure, limits, quotas)
        swaps.mend(most_cost)
        self.chosen = swaps.chosen
        return swaps.exposure
