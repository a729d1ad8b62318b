"""A blend: the weighted sum of a finished model's score, simple backbones' scores and a few plain signals."""

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.debiasing.heads.base import DirectHead, Encoded, Head
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import SIMPLE_BACKBONES, resolve
from tailwise.recmodels.sources.history import History
from tailwise.recmodels.sources.interactions import Interactions
from tailwise.recmodels.sources.simple import SimpleBackbone

REPEAT_SIGNALS = ("seen", "frequency", "freshness")
_TREND_FLOOR = 0.1
"""Added to each item's recent events over their mean, so that the logarithm does not magnify a lull."""


def trend(interactions: Interactions, half_life_days: float) -> Tensor:
    counts = interactions.counts(half_life_days)
    return torch.tensor(np.log(counts / counts.mean() + _TREND_FLOOR)).float()


def repeat_signals(history: History, size: int) -> dict[str, Tensor]:
    """Give each event's ``REPEAT_SIGNALS``, which are 0 but at a user's newest event with an item."""
    newest, cells = history.newest(size), (history.rows, history.items)
    times, lately = (history.spread(each, size)[cells] for each in (torch.ones_like(newest), 1 / history.ranks))
    return dict(zip(REPEAT_SIGNALS, (newest, newest * times.log(), newest * lately.log()), strict=True))


def simple_backbone(name: str, settings: ModelSettings, popularity: Popularity) -> SimpleBackbone:
    backbone: SimpleBackbone = resolve(SIMPLE_BACKBONES[name].head)(settings, 0, popularity)
    return backbone


class Partners(nn.Module):
    """What a blend learns beyond the model that it takes over."""

    trend: Tensor

    def __init__(self, settings: ModelSettings, popularity: Popularity) -> None:
        super().__init__()
        self._trend_days = settings.blend.trend_days
        self.backbones = {name: simple_backbone(name, settings, popularity) for name in settings.partners}
        for name, backbone in self.backbones.items():
            self.add_module(name, backbone)
        self.register_buffer("trend", torch.zeros(len(popularity.count)))

    def observe(self, shards: Shards) -> None:
        interactions = Interactions(shards, len(self.trend))
        self.trend.copy_(trend(interactions, self._trend_days))
        for backbone in self.backbones.values():
            backbone.fit(interactions)


class Blend(DirectHead):
    """For the weights of ``own`` as they are now."""

    vectors: Tensor
    gates: Tensor

    @torch.no_grad()
    def __init__(
        self, own: Head, own_knob: float, partners: Partners, settings: ModelSettings, popularity: Popularity
    ) -> None:
        super().__init__(popularity)
        self.own, self.partners, self._own_knob, self._weights = own.eval(), partners, own_knob, settings.blend
        items = own.encode_items()
        self.register_buffer("vectors", items.vectors)
        self.register_buffer("gates", items.gates)
        self.to(items.gates.device)

    def scores(self, users: Tensor, histories: Ragged) -> Tensor:
        weights, size = self._weights, len(self.gates)
        own = self.own.encode_users(users, histories, Encoded(self.vectors, self.gates))
        matches = self.own.match(own.vectors, self.vectors) if own.direct is None else own.direct
        total = matches.sub_(self._own_knob * self.gates).mul_(weights.own * own.gates[:, None])
        total += weights.popularity * self.log_counts + weights.trend * self.partners.trend
        for name, backbone in self.partners.backbones.items():
            total.add_(backbone.scores(users, histories), alpha=getattr(weights, name))
        if weights.weighs_repeats:
            history = History.of(histories, users.device)
            signals = [getattr(weights, name) * values for name, values in repeat_signals(history, size).items()]
            total += history.spread(torch.stack(signals).sum(0), size)
        return total
