"""A model is a head on a backbone, with a weighting, a regulariser and a re-ranker where the settings ask for them."""

import torch
from torch import Tensor, nn

from tailwise.recmodels.backbones.tables import Rows
from tailwise.recmodels.data.batches import Batch
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.evaluation.ranker import Ranker
from tailwise.recmodels.heads.base import Head, Learner
from tailwise.recmodels.losses import Weights
from tailwise.recmodels.registry import REGULARISERS, RERANKERS, resolve
from tailwise.recmodels.settings import ModelSettings

_WATCHED_ROWS = 4096
"""Where only touched rows are updated, a fresh sample of this many stands for the table in a regulariser."""


class Model(nn.Module):
    counts: Tensor
    head_knob: Tensor
    """Under a re-ranker, the knob that validation chose for the head."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__()
        self.settings, self.users, self.popularity = settings, users, popularity
        parts = settings.parts
        self.head: Head = resolve(parts.head)(settings, users, popularity)
        regulariser = REGULARISERS.get(parts.regulariser)
        self.regulariser = resolve(regulariser)(settings) if regulariser else None
        self.weights = _weights(parts.weighting, popularity)
        self.register_buffer("counts", torch.tensor(popularity.count).float(), persistent=False)
        self.register_buffer("head_knob", torch.zeros((), dtype=torch.float64))

    def take_over(self, finished: "Model", knob: float) -> None:
        self.load_state_dict(finished.eval().state_dict())
        self.head_knob.fill_(knob)

    def ranker(self) -> Ranker:
        """For the weights as they are now."""
        reranker = RERANKERS.get(self.settings.parts.reranker)
        if reranker is None:
            return Ranker(self.head)
        ranker: Ranker = resolve(reranker)(self.head, float(self.head_knob), self.settings, self.popularity)
        return ranker

    def forward(self, batch: Batch, positions: Tensor) -> Tensor:
        """The loss. ``positions`` is the mean number of live positions over all workers' batches.

        Dividing by that, rather than by this batch's own number, makes the workers' mean gradient the gradient of
        their joined batch.
        """
        assert isinstance(self.head, Learner)
        weights = self.weights(batch) if self.weights else None
        tables = self.head.tables
        if self.regulariser is None:
            return (self.head.loss(batch, tables(batch.items, batch.users), weights) * batch.live).sum() / positions

        size, device = len(self.counts), self.counts.device
        if tables.items.sparse and size > _WATCHED_ROWS:
            watched = torch.randint(size, (_WATCHED_ROWS,), device=device)
        else:
            watched = torch.arange(size, device=device)
        rows = tables(torch.cat((batch.items, watched)), batch.users)
        items, sample = rows.items.split([len(batch.items), len(watched)])
        loss = (self.head.loss(batch, Rows(items, rows.users), weights) * batch.live).sum() / positions
        with torch.autocast(device.type, enabled=False):
            total: Tensor = self.regulariser(sample, self.counts[watched], loss)
        return total


def _weights(name: str, popularity: Popularity) -> Weights | None:
    if name == "none":
        return None
    if name == "ipw":
        return Weights(1 / popularity.positive, 1 / popularity.negative)
    return Weights(getattr(popularity, name))
