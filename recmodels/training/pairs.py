"""The step of plain matrix factorisation under BPR, by a compiled kernel."""

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.backbones.tables import Tables
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.compute.layers import by_rows
from tailwise.recmodels.debiasing.heads.plain import Plain
from tailwise.recmodels.models.model import RankingModel


def is_pairwise(model: RankingModel) -> bool:
    """Whether the model's loss is BPR on the dot products of two plain tables, whose gradients go by rows."""
    head, settings = model.head, model.settings
    if type(head) is not Plain or type(head.tables) is not Tables or settings.sequential or head.tables.users is None:
        return False
    plain = (settings.parts.loss, settings.matching, settings.negatives or 1) == ("bpr", "dot", 1)
    return plain and not (model.weights or model.regulariser) and head.tables.items.sparse and head.tables.users.sparse


def pairwise_backward(tables: Tables, batch: Batch, positions: Tensor) -> Tensor:
    """Leave the batch's gradients in the tables, and return its loss."""
    from tailwise.recmodels.kernels.pairs import bpr

    assert tables.users is not None
    users, items, size = tables.users.weight, tables.items.weight, len(batch.users)
    triples = np.stack((tables.user_rows(batch.users).numpy(), *batch.items.numpy()[batch.candidates.numpy().T]))
    d_users, d_items, losses = (
        torch.empty(shape) for shape in ((size, users.shape[1]), (2 * size, users.shape[1]), size)
    )
    counts = batch.counted.numpy() / np.float32(positions)
    bpr(
        users.detach().numpy(),
        items.detach().numpy(),
        triples,
        counts,
        d_users.numpy(),
        d_items.numpy(),
        losses.numpy(),
    )
    users.grad = by_rows(users, torch.from_numpy(triples[0]), d_users)
    items.grad = by_rows(items, torch.from_numpy(triples[1:].ravel()), d_items)
    return losses.sum()
