"""How users' vectors meet items'.

A match takes users, (users, d), and items that are shared, (n, d), or each user's own, (users, n, d). It gives
(users, n).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tailwise.recmodels.compute.layers import linear, lookup
from tailwise.recmodels.data.ragged import offsets_of
from tailwise.recmodels.settings.model import ModelSettings

Match = Callable[[Tensor, Tensor], Tensor]

_PAIR_ELEMENTS = {"cpu": 1 << 19, "cuda": 1 << 27}
"""An MLP on pairs needs a (users, items, hidden) tensor. It is made in pieces, which on a CPU stay in the cache."""
_GROUP_SIZE = 64


def matcher(settings: ModelSettings) -> Match:
    if settings.matching == "mlp":
        return PairMLP(settings.width, settings.width)
    return dot if settings.matching == "dot" else partial(cosine, temperature=settings.temperature)


def dot(users: Tensor, items: Tensor) -> Tensor:
    return users @ items.T if items.ndim == 2 else (users[:, None] * items).sum(-1)


def cosine(users: Tensor, items: Tensor, temperature: float) -> Tensor:
    return dot(*_normalised(users, items, temperature))


def _normalised(users: Tensor, items: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    return F.normalize(users, dim=-1, eps=1e-6) / temperature, F.normalize(items, dim=-1, eps=1e-6)


def as_dot(match: Match, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor] | None:
    """Give vectors whose dot products are the matches, if there are any."""
    if isinstance(match, partial) and match.func is cosine:
        return _normalised(users, items, **match.keywords)
    return (users, items) if match is dot else None


def match_listed(match: Match, users: Tensor, items: Tensor, listed: Tensor) -> Tensor:
    """Match each user with the rows of (distinct, d) ``items`` that their row of ``listed`` names."""
    if match is dot and users.dtype == items.dtype == torch.float32 and not users.is_cuda:
        scores: Tensor = _ListedDot.apply(users, items, listed)
        return scores
    return match(users, lookup(items, listed))


class _ListedDot(torch.autograd.Function):
    """Both gradients are weighted sums of rows. Autograd would write four (users, n, d) tensors on the way."""

    @staticmethod
    def forward(ctx: Any, users: Tensor, items: Tensor, listed: Tensor) -> Tensor:
        ctx.save_for_backward(users, items, listed)
        return lookup(items, listed).mul_(users[:, None]).sum(-1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (users, items, listed), weights = ctx.saved_tensors, gradients[0].contiguous()
        named = listed.numpy().ravel().astype(np.min_scalar_type(len(items)))  # NumPy sorts short integers by radix
        by_item = np.argsort(named, kind="stable")
        starts = offsets_of(np.bincount(named, minlength=len(items)))[:-1]
        whose, starts_at, in_order = map(torch.from_numpy, (by_item // listed.shape[1], starts, by_item))
        summed = partial(F.embedding_bag, mode="sum")
        d_users = summed(listed, items.detach().contiguous(), per_sample_weights=weights)
        d_items = summed(whose, users.detach().contiguous(), starts_at, per_sample_weights=weights.take(in_order))
        return d_users, d_items, None


class PairMLP(nn.Module):
    """An MLP on a user's and an item's vectors joined. Its first layer is linear, so each side's part is made once."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.user_part, self.item_part, self.out = linear(width, hidden), linear(width, hidden), linear(hidden, 1)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return self.join(self.user_part(users), self.item_part(items))

    def join(self, user_part: Tensor, item_part: Tensor) -> Tensor:
        if item_part.ndim == 3:
            return self._join(user_part, item_part)
        item_part = item_part.contiguous()
        pieces = user_part.split(max(1, _PAIR_ELEMENTS[item_part.device.type] // item_part.numel()))
        recomputed = partial(checkpoint, self._join, use_reentrant=False, preserve_rng_state=False)
        join = recomputed if len(pieces) > 1 and torch.is_grad_enabled() else self._join
        return torch.cat([join(piece, item_part) for piece in pieces])

    def bound(self, item_part: Tensor) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """A function from user parts to upper bounds of ``join`` for groups of like items, and each item's group.

        ReLU keeps a gap's sign and never widens it, so only the units in which an item differs from its group's centre
        in the direction of their output weight can lift it above the centre, and by no more than that difference.
        """
        scaled = item_part * self.out.weight.abs()
        groups = _halved(scaled, _GROUP_SIZE)
        sizes = groups.bincount()[:, None]
        centres = item_part.new_zeros(len(sizes), item_part.shape[1]).index_add_(0, groups, item_part) / sizes
        above = ((item_part - centres[groups]) * self.out.weight).relu().sum(1)
        slack = above.new_zeros(len(sizes)).scatter_reduce_(0, groups, above, "amax")
        return lambda user_part: self.join(user_part, centres) + slack, groups

    def _join(self, user_part: Tensor, item_part: Tensor) -> Tensor:
        return (user_part[:, None] + item_part).relu_() @ self.out.weight[0] + self.out.bias


def _halved(points: Tensor, size: int) -> Tensor:
    """Group points, by cutting every group at the median of its widest column until they have this size."""
    order, groups = torch.arange(len(points), device=points.device), points.new_zeros(len(points), dtype=torch.int64)
    for level in range(1, (len(points) // size).bit_length()):
        ordered, zeros = points[order], points.new_zeros(1 << level - 1, points.shape[1])
        centred = ordered - zeros.index_add(0, groups, ordered)[groups] / groups.bincount()[groups, None]
        widest = zeros.index_add(0, groups, centred.square()).argmax(1)
        by_value = ordered.gather(1, widest[groups, None])[:, 0].argsort()
        order = order[by_value[groups[by_value].argsort(stable=True)]]
        groups = (torch.arange(len(points), device=points.device) << level) // len(points)
    return groups[order.argsort()]
