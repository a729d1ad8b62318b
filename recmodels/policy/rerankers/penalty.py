"""The popularity penalty: s − τ·ln(n + 1)."""

import torch
from torch import Tensor

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.debiasing.heads.base import Head
from tailwise.recmodels.ranking.linear import Linear
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.sources.base import Source
from tailwise.recmodels.sources.neural import as_source


def penalised(head: Head | Source, head_knob: float, settings: ModelSettings, popularity: Popularity) -> Ranker:
    return with_costs(head, head_knob, torch.tensor(popularity.count).log1p())


def with_costs(head: Head | Source, head_knob: float, costs: Tensor) -> Ranker:
    """Rank by a finished model's score less the knob times each item's cost."""
    return Ranker(Linear(as_source(head), head_knob, costs=costs))
