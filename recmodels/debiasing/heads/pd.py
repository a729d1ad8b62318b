"""PD and PDA (Zhang et al. 2021): popularity at the time of each event explains its share, so the match need not.

Counts are divided by the stage's largest, with a floor of one event. Under any loss but BPR, γ·ln m is added to the
score.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.compute import group
from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.debiasing.heads.base import Encoded
from tailwise.recmodels.debiasing.heads.plain import Plain
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import LOSSES


class PD(Plain):
    """Ranks by the match alone. A log without times is one stage."""

    by_stage: Tensor
    """(stages, items) m: each count over its stage's largest, with at least one event."""
    forecast: Tensor

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self.settings, self._pairwise = settings.pd, LOSSES[settings.parts.loss].pairwise
        self._period = (0, 0)
        self.register_buffer("by_stage", _scaled(torch.tensor(popularity.count)[None]), persistent=False)
        self.register_buffer("forecast", self.by_stage[0].clone())

    def observe(self, shards: Shards) -> None:
        super().observe(shards)
        device = self.forecast.device
        if (period := group.training_period(shards, device)) is None or self.settings.stages == 1:
            return
        self._period = period
        counts = torch.zeros(self.settings.stages, len(self.forecast), dtype=torch.int64)
        for shard in group.own(shards):
            at = self._stage(torch.tensor(shard.train.times)), torch.tensor(shard.train.values)
            counts.index_put_(at, torch.tensor(1), accumulate=True)
        counts = group.summed(counts.to(device))
        self.by_stage = _scaled(counts)
        before, last = self.by_stage[counts.any(1)][[-2 if counts[-1].any() else -1, -1]]
        self.forecast = (last + self.settings.trend * (last - before)).clamp(float(last.min()), 1)

    def objective(self, batch: Batch, preferences: Tensor, items: Tensor, weights: Tensor | None) -> Tensor:
        stages = torch.zeros_like(batch.users) if batch.times is None else self._stage(batch.times)
        stages = stages.clamp(max=len(self.by_stage) - 1)
        m = self.by_stage[stages[:, None], batch.spread(batch.items)]  # negatives take the positive's stage
        return self.rank_loss(self.joined(batch.scores(self.matcher, preferences, items), m), batch, weights)

    def joined(self, scores: Tensor, m: Tensor) -> Tensor:
        """The paper's product. It is never negative, so the losses that need a logit take the product with exp(s)."""
        gamma = self.settings.gamma
        return (F.elu(scores) + 1) * m.pow(gamma) if self._pairwise else scores + gamma * m.log()

    def _stage(self, times: Tensor) -> Tensor:
        first, last = self._period
        return (times - first) * self.settings.stages // (last - first + 1)


class PDA(PD):
    """Puts the forecast popularity back, on purpose."""

    def encode_items(self) -> Encoded:
        items = super().encode_items()
        return Encoded(torch.cat((items.vectors, self.forecast[:, None]), dim=1), items.gates)

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        return self.joined(super().match(users, items), items[..., -1])


def _scaled(counts: Tensor) -> Tensor:
    floored = counts.clamp(min=1)
    return (floored / floored.amax(1, keepdim=True)).float()
