"""The first stage of a search: each simple backbone, tuned one setting at a time."""

import time
from collections.abc import Iterator
from dataclasses import replace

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
            yield _tuned(name, sample, panel, interactions, deadline.share(1 / (len(names) - number)), seed)
    if "ease" not in names:
        yield Trial(name="ease", ndcg=None, note=f"over {MOST_EASE_ITEMS:,} items"), None


def _tuned(
    name: str, sample: Sample, panel: Panel, interactions: Interactions, deadline: Deadline, seed: int
) -> tuple[Trial, Contender]:
    """Try one change after another, each while there is as much time left as the last one took."""
    days = interactions.days
    half_lives = tuple(float(f"{share * days:.3g}") for share in _HALF_LIVES) if days else ()
    grid = {"recency": _RECENCIES, "half_life_days": half_lives} | _GRIDS[name]
    best: tuple[Outcome, Contender, SimpleBackbone] | None = None
    tried, seconds = 0, 0.0
    for key, value in ((key, value) for key, values in grid.items() for value in values):
        if best and seconds >= deadline.left:
            break
        started, model = time.monotonic(), best[1].model if best else ModelSettings(backbone=name, method="none")
        model = replace(model, **{name: replace(getattr(model, name), **{key: value})})
        torch.manual_seed(seed)
        backbone = simple_backbone(name, model, sample.popularity).to(panel.device)
        if best and key == "recency":  # which acts only when a user is scored
            backbone.load_state_dict(best[2].state_dict())
        else:
            backbone.fit(interactions)
        source = panel.finished(Ranker(backbone))
        (outcome,) = panel.outcomes(Ranker(source))
        if best is None or outcome.ndcg.exceeds(best[0].ndcg, _LEAST_GAIN):
            best = outcome, Contender(model, source), backbone
        del backbone, source  # so that a worse one's memory is free for the next
        tried, seconds = tried + 1, time.monotonic() - started
    assert best is not None
    return Trial(name=name, ndcg=best[0].ndcg.value, note=f"best of {tried}"), best[1]
