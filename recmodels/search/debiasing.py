"""The last stage of a search: as much of popularity is taken off as the guard allows."""

from dataclasses import dataclass

from tailwise.recmodels.policy.rerankers.allocation import exposure_prices
from tailwise.recmodels.search.blending import Blending, Fit
from tailwise.recmodels.search.panel import Outcome
from tailwise.recmodels.selection.select import Aim, Guard, select
from tailwise.recmodels.settings.methods import AllocationSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.sources.given import UNSCORED

_TAUS: tuple[float, ...] = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.5)
_TREND_CUTS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
"""Shares of the trend's weight. The penalty alone would crowd the lists with the few items that are new and hot."""


@dataclass(frozen=True)
class Debiased:
    """One strength of debiasing for a blend, and how its lists do."""

    tau: float
    """The re-ranker's knob."""
    trend: float
    """The weight that the trend keeps."""
    outcome: Outcome


def debias(blending: Blending, fit: Fit, train: TrainSettings, reranker: str = "penalty") -> Debiased:
    """Find the most even lists that the guard allows, or with an unweighted ``train.select`` the most accurate."""
    loss = 1.0 if train.guard is None else train.guard
    guard = Guard[Debiased](lambda point: point.outcome.ndcg, fit.outcome.ndcg, loss, errors=1, along_knob=True)
    panel, trend = blending.panel, fit.weights.get("trend", 0.0)
    allowed, taus, costs = [Debiased(0.0, trend, fit.outcome)], _TAUS, blending.item_signals["popularity"]
    if reranker == "allocation":
        ranker, settings = blending.ranker(fit.members, fit.weights), AllocationSettings()
        blocks = [ranker.all_scores(ranker.encode(cases.users, cases.histories), 0.0) for cases in panel.blocks]
        for scores, cases in zip(blocks, panel.blocks, strict=True):
            scores[cases.histories.rows, cases.histories.values] = UNSCORED
        taus, costs = settings.weight, exposure_prices(blocks, settings)
    for cut in _TREND_CUTS if trend > 0 else (0.0,):
        ranker = blending.ranker(fit.members, fit.weights | {"trend": (1 - cut) * trend}, costs)
        outcomes = panel.outcomes(ranker, not blending.repeats, taus)
        kept = round((1 - cut) * trend, 3)
        passed = guard.allowed(Debiased(tau, kept, own) for tau, own in zip(taus, outcomes, strict=True))
        allowed, taus = allowed + passed, taus[: len(passed)]  # a deeper cut is not tried past this one's failure
        if not taus:
            break
    plain = train.select.weighting == "none"
    return select(allowed, Aim(lambda point: point.outcome.ndcg if plain else -point.outcome.gini)) or allowed[0]
