"""Allocation as a re-ranker: s − weight × the price at which the item keeps to a floor and a cap on its slots."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.policy.limits import ROUNDS, Limits, Prices
from tailwise.recmodels.policy.rerankers.centring import ItemCosts, sampled_scores
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.methods import AllocationSettings
from tailwise.recmodels.sources.given import UNSCORED

_K = 10
_SCORES = 1 << 25
"""The most users × items from which prices are found."""
_FEWEST_USERS = 256
_SOFTNESS = 0.25
"""An item near a user's last slot counts in part, so that a sample stands for all users. Near is within this share of
the fall in their scores over the next ten slots, and wider where the floor is under one slot of the sample."""
_SOFTNESS_BOUNDS = 1e-4, 0.1
"""In units of the score."""
_LARGEST_PRICE = 10.0


class Allocation(ItemCosts):
    """An item's cost is the price at which it keeps to a floor and a cap in a sample of lists."""

    def __init__(self, counts: Tensor, settings: AllocationSettings) -> None:
        super().__init__()
        self._settings = settings
        self.register_buffer("costs", torch.zeros_like(counts))

    @classmethod
    def of(cls, counts: Tensor, settings: AllocationSettings) -> Self:
        return cls(counts, settings)

    def observe(self, ranker: Ranker, knob: float, shards: Shards) -> None:
        blocks = []
        for seen, scores in sampled_scores(ranker, knob, shards, max(_SCORES // len(self.costs), _FEWEST_USERS)):
            scores[seen.rows, seen.values] = UNSCORED
            blocks.append(scores)
        self.costs.copy_(exposure_prices(blocks, self._settings))


def exposure_prices(blocks: list[Tensor], settings: AllocationSettings) -> Tensor:
    """Find the prices at which top tens from these (users, items) scores keep to the floor and the cap."""
    size, k = blocks[0].shape[1], min(_K, blocks[0].shape[1])
    even = k * sum(map(len, blocks)) / size
    prices = Prices(Limits.per_item(np.full(size, settings.floor * even), np.full(size, settings.cap * even)))
    costs = blocks[0].new_zeros(size)
    share = _SOFTNESS / float(np.clip(settings.floor * even, 1e-6, 1))
    tops = (largest(block, 2 * k)[0] for block in blocks)
    softnesses = [(share * (top[:, k - 1 : k] - top[:, -1:])).clamp(*_SOFTNESS_BOUNDS) for top in tops]
    for _ in range(ROUNDS):
        exposure = torch.zeros_like(costs)
        for block, softness in zip(blocks, softnesses, strict=True):
            values = block - costs
            edge = largest(values, k + 1)[0][:, -2:].mean(1, keepdim=True).clamp(min=UNSCORED / 2)
            shares = values.sub_(edge).div_(softness).clamp_(min=-30).sigmoid_()
            exposure += (k / shares.sum(1).clamp(min=k)) @ shares
        prices.adjust(exposure.cpu().numpy())
        costs = costs.new_tensor(prices.of_items).clamp(-_LARGEST_PRICE, _LARGEST_PRICE)
    return costs
