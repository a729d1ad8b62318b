"""The first stage of a search: each simple backbone, tuned one setting at a time."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.search.account import Trial
from tailwise.recmodels.search.candidates import Contender, Deadline
from tailwise.recmodels.search.panel import Outcome, Panel
from tailwise.recmodels.search.sample import Sample
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.sources.interactions import Interactions
from tailwise.recmodels.sources.simple import SimpleBackbone, simple_backbone

MOST_EASE_ITEMS = 10_000
"""Its weights then take 400 MB, in each night's model."""
_RECENCIES = (0.5, 0.0, 1.0)
_GRIDS: dict[str, dict[str, tuple[float, ...]]] = {
    "itemknn": {"damping": (0.25, 0.0), "neighbours": (400,)},
    "als": {"ridge": (8.0, 100.0), "factors": (24, 160), "confidence": (1.0, 20.0)},
    "ease": {"ridge": (60.0, 1500.0)},
}
"""What is tried in place of the defaults, the cheapest backbone first."""
_HALF_LIVES = (1 / 4, 1 / 16)
"""As shares of the training period."""
_LEAST_GAIN = 0.5
"""A setting changes only for a gain of this many standard errors."""


def simple_stage(
    sample: Sample, panel: Panel, interactions: Interactions, deadline: Deadline, seed: int
) -> Iterator[tuple[Trial, Contender | None]]:
    """The first backbone is fitted whatever the time, so that a search always has a model."""
    names = [name for name in _GRIDS if name != "ease" or sample.whole_catalogue <= MOST_EASE_ITEMS]
    for number, name in enumerate(names):
        if number and not deadline.left:
            yield Trial(name=name, ndcg=None, note="no time was left"), None
        else:
            yield _Tuning(name, sample, panel, interactions, seed).run(deadline.share(1 / (len(names) - number)))
    if "ease" not in names:
        yield Trial(name="ease", ndcg=None, note=f"over {MOST_EASE_ITEMS:,} items"), None


class _Tuning:
    def __init__(self, name: str, sample: Sample, panel: Panel, interactions: Interactions, seed: int) -> None:
        self._name, self._sample, self._panel, self._interactions, self._seed = name, sample, panel, interactions, seed
        self._best: tuple[Outcome, Contender, SimpleBackbone] | None = None
        self._tried, self._seconds = 0, 0.0

    def run(self, deadline: Deadline) -> tuple[Trial, Contender]:
        days = self._interactions.days
        half_lives = tuple(float(f"{share * days:.3g}") for share in _HALF_LIVES) if days else ()
        self._try(recency=_RECENCIES[0])
        for key, values in ({"recency": _RECENCIES[1:], "half_life_days": half_lives} | _GRIDS[self._name]).items():
            for value in values:
                if self._seconds < deadline.left:
                    self._try(**{key: value})
        assert self._best is not None
        outcome, candidate, _ = self._best
        return Trial(name=self._name, ndcg=outcome.ndcg.value, note=f"best of {self._tried}"), candidate

    def _try(self, **changes: Any) -> None:
        started, name, best = time.monotonic(), self._name, self._best
        model = best[1].model if best else ModelSettings(backbone=name, method="none")
        model = replace(model, **{name: replace(getattr(model, name), **changes)})
        torch.manual_seed(self._seed)
        backbone = simple_backbone(name, model, self._sample.popularity).to(self._panel.device)
        if best and "recency" in changes:  # which acts only when a user is scored
            backbone.load_state_dict(best[2].state_dict())
        else:
            backbone.fit(self._interactions)
        scores = self._panel.scores(Ranker(backbone))
        outcome = self._panel.outcome(scores, hide_seen=True)
        if best is None or outcome.ndcg.exceeds(best[0].ndcg, _LEAST_GAIN):
            self._best = outcome, Contender(model, scores), backbone
        self._tried, self._seconds = self._tried + 1, time.monotonic() - started
