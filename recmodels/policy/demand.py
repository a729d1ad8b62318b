"""The prices at which lists maximise their expected hits, plus concave terms in each item's hits and in its slots.

An item with S expected hits in L slots is worth 1 − exp(−S / S₀) by the first term, which at S₀ = 1 is its chance of
selling at all, and ln(L₀ + L) by the second. A slot's chance is multiplied by 1 plus β times the slopes of those, so
the logarithm of that factor is the item's price in log-odds, with a minus sign. A floor or a cap is the same kind of
price, of a term that is infinitely steep at its limit. S₀ and L₀ are an even share, and at least 1, so that the prices
mean the same on a log of any size.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tailwise.recmodels.data.query import K
from tailwise.recmodels.policy.shortlists import MixedShortlist

LOSS = 0.06
"""β is set so that the lists give up about this share of their expected hits."""
_ROUNDS = 30
_LEAST_WEIGHT, _MOST_WEIGHT = 0.05, 1000.0

Block = tuple[MixedShortlist, Tensor]
"""Some users' candidates, and for how many users who come back each one stands."""


def spreading_prices(blocks: Sequence[Block], given: Tensor) -> Tensor:
    """Find each item's price, on top of a ``given`` one. The blocks give back only totals for each item.

    In each round the prices move towards those that the last lists call for, by ever smaller steps.
    """
    slots, hits = _totals(blocks, given)
    if not (unspread := float(hits.sum())):
        return given
    even_slots, even_hits = slots.mean().clamp(min=1), hits.mean().clamp(min=1)
    prices, weight = given.clone(), 1.0
    for done in range(_ROUNDS):
        slopes = torch.exp(-hits / even_hits) + even_slots / (even_slots + slots)
        prices.lerp_(given - torch.log1p(weight * slopes), 3 / (done + 4))
        slots, hits = _totals(blocks, prices)
        lost = max(1 - float(hits.sum()) / unspread, LOSS / 8)
        weight = min(max(weight * (LOSS / lost) ** (0.5 * (1 - done / _ROUNDS)), _LEAST_WEIGHT), _MOST_WEIGHT)
    return prices


def _totals(blocks: Sequence[Block], prices: Tensor) -> tuple[Tensor, Tensor]:
    """Give each item's slots and its expected hits, in the lists at these prices."""
    slots, hits = torch.zeros_like(prices), torch.zeros_like(prices)
    for shortlist, weights in blocks:
        lists = shortlist.picked(K, prices)
        for totals, each in ((slots, lists.scores.isfinite()), (hits, lists.scores.sigmoid())):
            totals.index_add_(0, lists.items.flatten(), (weights[:, None] * each).flatten())
    return slots, hits
