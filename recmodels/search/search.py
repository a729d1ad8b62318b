"""The search itself: backbones, then a blend of the best two, then debiasing."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tailwise.recmodels.evaluation.subjects import bestsellers
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.search.account import Account, Figures, Trial
from tailwise.recmodels.search.blending import Blending, Fit
from tailwise.recmodels.search.candidates import Contender, Deadline
from tailwise.recmodels.search.debiasing import debias
from tailwise.recmodels.search.panel import Outcome, Panel
from tailwise.recmodels.search.sample import Sample
from tailwise.recmodels.search.sequential_stage import sequential_stage
from tailwise.recmodels.search.simple_stage import simple_stage
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.simple import BlendSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.sources.interactions import Interactions
from tailwise.recmodels.sources.trend import ItemSignal, trend

_SIMPLE_SHARE = 0.4
"""The most of the time that the simple backbones may take."""
_FITS_TO_COME = 4
"""Time is kept back, from the sequential models, for about this many fits of a blend."""
_TREND_HALF_LIVES = (1 / 4, 1 / 16, 1 / 64, 1 / 256)
"""As shares of the training period."""
_FEWEST_REPEATS = 0.02
"""Below this share of the targets, repeats are never recommended."""


@dataclass(frozen=True)
class Choice:
    """The settings that a search found, with its account."""

    model: ModelSettings
    train: TrainSettings
    exclude_seen: bool
    account: Account


def search(
    sample: Sample,
    train: TrainSettings,
    seconds: float,
    seed: int = 0,
    exclude_seen: bool | None = None,
    say: Callable[[str], None] = lambda _: None,
    reranker: str = "penalty",
) -> Choice | None:
    """Find a model, or None if no validation user can judge. Without ``exclude_seen``, decide that too."""
    started, deadline, device = time.monotonic(), Deadline.after(seconds), torch.device(train.device)
    if not sample.items or not len(panel := Panel(sample, bool(exclude_seen), device)):
        return None
    interactions, trials, candidates = Interactions(sample.shards, sample.items), [], []

    def note(trial: Trial, candidate: Contender | None) -> None:
        trials.append(trial)
        candidates.extend([candidate] if candidate else [])
        figure = "" if trial["ndcg"] is None else f", validation {trial['ndcg']:.4f}"
        say(f"{trial['name']}, {trial['note']}{figure}")

    for result in simple_stage(sample, panel, interactions, deadline.share(_SIMPLE_SHARE), seed):
        note(*result)
    trend_days, signals = _item_signals(sample, panel, interactions)
    blending, first = _with_or_without_repeats(panel, signals, candidates[0], exclude_seen)
    before = time.monotonic()
    fits = [_fit(blending, first, each) for each in candidates]
    kept_back = _FITS_TO_COME * (time.monotonic() - before) / len(fits)
    for result in sequential_stage(sample, panel, train, Deadline(deadline.at - 2 * kept_back), seed):
        note(*result)
    fits += [_fit(blending, first, each) for each in candidates[len(fits) :]]

    members, fit = _best_blend(blending, candidates, fits)
    debiased = debias(blending, fit, train, reranker)
    own, weights = members[0], fit.weights | {"trend": debiased.trend, "trend_days": trend_days}
    weights["own"] = weights.pop(own.model.backbone)
    sections = {each.model.backbone: getattr(each.model, each.model.backbone) for each in members[1:]}
    model = replace(own.model, blend=BlendSettings(**weights), reranker=reranker, fixed_knob=debiased.tau, **sections)

    popular = panel.of_subject(bestsellers(sample.popularity.count), not blending.repeats)
    account = Account(
        events=sample.events,
        users=len(panel),
        seconds=time.monotonic() - started,
        trials=trials,
        repeat_share=panel.repeat_share,
        most_popular=_figures(popular),
        undebiased=_figures(fit.outcome),
        chosen=_figures(debiased.outcome),
    )
    return Choice(model, own.train or replace(train, select=Selection(weighting="none")), not blending.repeats, account)


def _figures(outcome: Outcome) -> Figures:
    return Figures(ndcg=outcome.ndcg.value, gini=outcome.gini, items=outcome.items)


def _item_signals(sample: Sample, panel: Panel, interactions: Interactions) -> tuple[float, dict[str, Tensor]]:
    """The half-life at which the recent bestsellers do best, and the signals that every blend has."""
    signals = {"popularity": torch.tensor(sample.popularity.count, device=panel.device).float().log1p()}
    if not interactions.days:
        return BlendSettings.trend_days, signals
    half_lives = [float(f"{share * interactions.days:.3g}") for share in _TREND_HALF_LIVES]
    trends = [trend(interactions, days).to(panel.device) for days in half_lives]
    outcomes = [panel.outcomes(Ranker(ItemSignal(each).to(panel.device)))[0] for each in trends]
    best = max(range(len(trends)), key=lambda place: outcomes[place].ndcg.value)
    return half_lives[best], signals | {"trend": trends[best]}


def _with_or_without_repeats(
    panel: Panel, signals: dict[str, Tensor], candidate: Contender, exclude_seen: bool | None
) -> tuple[Blending, Fit]:
    """Repeats are recommended only where that is clearly more accurate."""
    options = [not exclude_seen]
    if exclude_seen is None:
        options = [False, True] if panel.repeat_share >= _FEWEST_REPEATS else [False]
    blendings = [Blending(panel, signals, repeats) for repeats in options]
    fits = [_fit(blending, None, candidate) for blending in blendings]
    chosen = -1 if fits[-1].outcome.ndcg.exceeds(fits[0].outcome.ndcg, errors=1) else 0
    return blendings[chosen], fits[chosen]


def _fit(blending: Blending, start: Fit | None, *members: Contender) -> Fit:
    return blending.fit({each.model.backbone: each.source for each in members}, start)


def _best_blend(blending: Blending, candidates: list[Contender], fits: list[Fit]) -> tuple[list[Contender], Fit]:
    """The best model alone, or with the partner that adds most if that is a gain beyond noise. ``own`` comes first."""
    panel, weights = blending.panel, blending.panel.weights
    place = max(range(len(fits)), key=lambda place: weights @ fits[place].likelihood)
    best, alone = candidates[place], fits[place]
    blends = [([best], alone)]
    for other in candidates:
        if other is not best:
            pair = sorted((best, other), key=lambda each: (each.model.simple, each.model.backbone == "ease"))
            fit = _fit(blending, alone, *pair)
            positive = all(fit.weights[each.model.backbone] > 0 for each in pair)
            likelier = panel.mean(fit.likelihood).exceeds(panel.mean(alone.likelihood), errors=0.5)
            if positive and likelier and fit.outcome.ndcg.exceeds(alone.outcome.ndcg, errors=-1):
                blends.append((pair, fit))
    return max(blends, key=lambda blend: weights @ blend[1].likelihood)
