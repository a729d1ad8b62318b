"""Any model's scores as dot products, so that one kind of index serves them all.

The scores of some users for all items are factorised, and a further user's vector is fitted to their exact scores
for a few anchor items (a CUR decomposition, as in Yadav et al. 2022). For a model that is a dot product, with or
without gates and a penalty, nothing is lost. For DCR it is close, and exact rescoring mends the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

ScoresOf = Callable[[Tensor], Tensor]
"""Gives some users' (users, n) scores of these n items."""
MOST_RANK = 128
_ANCHORS = 512
_BLOCK = 1 << 13
_NOISE = 1e-5
"""A direction is dropped whose singular value is under this share of the largest."""


@dataclass(frozen=True)
class Surrogate:
    """Turns a user's scores of a few anchor items into a vector that an index can search with."""

    anchors: Tensor
    solver: Tensor
    """(anchors, rank), from scores of the anchors to a user's vector."""

    def users(self, scores: ScoresOf) -> Tensor:
        """Give vectors whose dot products with the items' are the scores, less a constant for each user."""
        return scores(self.anchors) @ self.solver


def factorised(scores: ScoresOf, items: Tensor, likely: Tensor) -> tuple[Surrogate, Tensor]:
    """Give a surrogate and the items' vectors, whose distances are those between their scores.

    ``likely`` are the places of the ``items`` in a random order, in which those that matter tend to come first.
    """
    some = likely[: 8 * _ANCHORS]
    sample = scores(items[some]).double()
    centre = sample.mean(1, keepdim=True)
    energies, directions = torch.linalg.eigh((sample - centre) @ (sample - centre).T)
    kept = directions[:, energies > _NOISE**2 * energies[-1]][:, -MOST_RANK:].float() / len(sample) ** 0.5
    vectors = kept.new_empty(len(items), kept.shape[1])
    for block, own in zip(items.split(_BLOCK), vectors.split(_BLOCK), strict=True):
        own.copy_((scores(block) - centre.float()).T @ kept)
    known = vectors[some[:_ANCHORS]].double()
    solver = torch.linalg.pinv(known - known.mean(0)).T
    return Surrogate(items[some[:_ANCHORS]], solver.float()), vectors
