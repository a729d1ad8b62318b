"""The softmax loss over shared negatives on a CPU, in two passes over the scores where autograd makes ten."""

from typing import Any

import torch
from torch import Tensor

from tailwise.recmodels.data.batches import Batch
from tailwise.recmodels.layers import lookup


def shared_softmax(users: Tensor, items: Tensor, positives: Tensor, offsets: Tensor, batch: Batch) -> Tensor:
    """Give each position's loss, from its positive's score and the dot products with the negatives plus ``offsets``."""
    assert batch.shared is not None
    columns = torch.cat((batch.shared[:1], batch.shared))  # the first is overwritten by the positives
    hit = torch.isin(batch.candidates[:, 0], batch.shared).nonzero()[:, 0]
    rows, hits = (batch.candidates[hit, :1] == columns).nonzero().T
    arguments = users, lookup(items, columns), positives, torch.cat((offsets[:1], offsets)), hit[rows], hits
    losses: Tensor = _SharedSoftmax.apply(*arguments)
    return losses


class _SharedSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, users: Tensor, items: Tensor, positives: Tensor, offsets: Tensor, rows: Tensor, hits: Tensor
    ) -> Tensor:
        shares = torch.addmm(offsets, users, items.T)
        shares[rows, hits] = -torch.inf
        shares[:, 0] = positives
        torch.softmax(shares, 1, out=shares)
        own = shares[:, 0].clone()
        shares[:, 0] = 0
        ctx.save_for_backward(users, items, shares, own)
        return -own.clamp(min=torch.finfo(own.dtype).tiny).log()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (users, items, shares, own), d = ctx.saved_tensors, gradients[0][:, None]
        return (shares @ items).mul_(d), ((users * d).T @ shares).T, (own - 1) * d[:, 0], None, None, None
