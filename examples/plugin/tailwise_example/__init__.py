"""A plug-in of each kind, each with settings of its own. pyproject.toml gives them their names."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from tailwise.plugins import (
    Backbone,
    Batch,
    Encoder,
    Head,
    Layout,
    Loss,
    Method,
    ModelSettings,
    Plain,
    Popularity,
    Ranker,
    Reranker,
    Section,
    Span,
    bounded,
    with_costs,
)


@dataclass(frozen=True)
class MarkovSettings(Section):
    hidden: int = bounded(64, ge=1)


class Markov(Encoder):
    """A backbone that predicts the next item from the last one alone."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        hidden = settings.section("markov").hidden
        self.step = nn.Sequential(nn.Linear(settings.width, hidden), nn.GELU(), nn.Linear(hidden, settings.width))

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        state: Tensor = x + self.step(x)
        return state


@dataclass(frozen=True)
class OffsetSettings(Section):
    strength: float = bounded(0.5, ge=0)


class Offset(Plain):
    """A method that trains as if each item's score had a share of ln(n + 1) added, and ranks without it."""

    offset: Tensor

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        logs = torch.tensor(popularity.count).float().log1p()
        self.register_buffer("offset", settings.section("offset").strength * (logs - logs.mean()), persistent=False)

    def objective(self, batch: Batch, preferences: Tensor, items: Tensor, weights: Tensor | None) -> Tensor:
        scores = batch.scores(self.matcher, preferences, items) + batch.spread(self.offset[batch.items])
        return self.rank_loss(scores, batch, weights)


@dataclass(frozen=True)
class HingeSettings(Section):
    margin: float = bounded(1.0, gt=0)


def hinge(scores: Tensor, weights: Tensor | None, settings: HingeSettings) -> Tensor:
    """Give each position's mean shortfall of the positive, in column 0, from a margin over its negatives."""
    terms = (settings.margin + scores[:, 1:] - scores[:, :1]).relu().mean(1)
    return terms if weights is None else terms * weights[:, 0]


@dataclass(frozen=True)
class HeadTaxSettings(Section):
    KNOB: ClassVar[str] = "tax"
    tax: tuple[float, ...] = (0, 0.25, 0.5, 1, 2)
    share: float = bounded(0.1, gt=0, lt=1)


def head_tax(head: Head, head_knob: float, settings: ModelSettings, popularity: Popularity) -> Ranker:
    """Take the same amount off the score of each item in the most popular share of the catalogue."""
    counts = torch.tensor(popularity.count)
    return with_costs(head, head_knob, (counts > counts.quantile(1 - settings.section("head_tax").share)).float())


MARKOV = Backbone(Markov, settings=MarkovSettings, space={"hidden": Span(16, 256, log=True)})
OFFSET = Method(Offset, settings=OffsetSettings, space={"strength": Span(0.1, 1.0)})
HINGE = Loss(hinge, negatives=4, pairwise=True, settings=HingeSettings)
HEAD_TAX = Reranker(head_tax, settings=HeadTaxSettings)
