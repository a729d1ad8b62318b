"""A blend: the weighted sum of a finished model's score, simple backbones' scores and a few plain signals."""

import torch
from torch import Tensor, nn

from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.debiasing.heads.base import Head
from tailwise.recmodels.ranking.linear import Linear
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.simple import BlendSettings
from tailwise.recmodels.sources.base import Source
from tailwise.recmodels.sources.interactions import Interactions
from tailwise.recmodels.sources.neural import as_source
from tailwise.recmodels.sources.repeats import REPEAT_SIGNALS, Repeats
from tailwise.recmodels.sources.simple import simple_backbone
from tailwise.recmodels.sources.trend import ItemSignal, trend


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


def blended(own: Head | Source, knob: float, partners: Partners, weights: BlendSettings, counts: Tensor) -> Linear:
    """Make the linear ranker that a blend's weights describe."""
    values = weights.popularity * counts.log1p() + weights.trend * partners.trend
    signal = ItemSignal(values, partners.trend if weights.trend else None)
    others: list[tuple[float, Source]] = [(1.0, signal)]
    others += [(getattr(weights, name), backbone) for name, backbone in partners.backbones.items()]
    if weights.weighs_repeats:
        others.append((1.0, Repeats(len(counts), {name: getattr(weights, name) for name in REPEAT_SIGNALS})))
    return Linear(as_source(own), knob, weights.own, others)
