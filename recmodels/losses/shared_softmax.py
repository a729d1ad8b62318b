"""The softmax loss over shared negatives, in two passes over the scores where autograd makes ten."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.compute.layers import lookup


def shared_softmax(users: Tensor, items: Tensor, positives: Tensor, offsets: Tensor, batch: Batch) -> Tensor:
    """Give each position's loss, from its positive's score and the dot products with the negatives plus ``offsets``."""
    assert batch.shared is not None
    columns = _after_a_spare(batch.shared)
    hit = torch.isin(batch.candidates[:, 0], batch.shared).nonzero()[:, 0]
    rows, hits = (batch.candidates[hit, :1] == columns).nonzero().T
    arguments = users[None], lookup(items, columns)[None], positives[None], _after_a_spare(offsets)[None]
    losses: Tensor = _SharedSoftmax.apply(*arguments, (0, hit[rows], hits))
    return losses[0]


def dealt_softmax(users: Tensor, items: Tensor, positives: Tensor, offsets: Tensor, batch: Batch) -> Tensor:
    """Do likewise with the negatives of each group of positions. Here ``offsets`` has a value for each item."""
    assert batch.dealt is not None
    columns, groups, spare = _after_a_spare(batch.dealt), len(batch.dealt), -len(users) % len(batch.dealt)
    grouped = F.pad(users.float(), (0, 0, 0, spare)).unflatten(0, (groups, -1))
    positives, own = (F.pad(each, (0, spare)).view(groups, -1) for each in (positives.float(), batch.candidates[:, 0]))
    hits = own.int()[..., None] == columns.int()[:, None]
    with torch.autocast(users.device.type, enabled=False):
        losses: Tensor = _SharedSoftmax.apply(
            grouped, lookup(items.float(), columns), positives, offsets[columns], hits
        )
    return losses.flatten()[: len(users)]


def _after_a_spare(negatives: Tensor) -> Tensor:
    """Add a first column, whose scores are overwritten by the positives'."""
    return torch.cat((negatives[..., :1], negatives), -1)


class _SharedSoftmax(torch.autograd.Function):
    """Each argument has a first axis of groups. ``hits`` selects the scores at which a negative is the positive."""

    @staticmethod
    def forward(ctx: Any, users: Tensor, items: Tensor, positives: Tensor, offsets: Tensor, hits: Any) -> Tensor:
        shares = torch.baddbmm(offsets.float()[:, None], users, items.mT)
        shares[hits] = -torch.inf
        shares[..., 0] = positives
        torch.softmax(shares, -1, out=shares)
        own = shares[..., 0].clone()
        shares[..., 0] = 0
        ctx.save_for_backward(users, items, shares, own)
        return -own.clamp(min=torch.finfo(own.dtype).tiny).log()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (users, items, shares, own), d = ctx.saved_tensors, gradients[0][..., None]
        return (shares @ items).mul_(d), ((users * d).mT @ shares).mT, (own - 1) * d[..., 0], None, None
