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
    signals, trend = blending.item_signals, fit.weights.get("trend", 0.0)
    allowed, taus, costs = [Debiased(0.0, trend, fit.outcome)], _TAUS, signals["popularity"]
    if reranker == "allocation":
        panel, settings = blending.panel, AllocationSettings()
        blocks = [
            fit.scores(n).index_put(panel.cells(own.histories), costs.new_tensor(UNSCORED))
            for n, own in enumerate(panel.blocks)
        ]
        taus, costs = settings.weight, exposure_prices(blocks, settings)
    for cut in _TREND_CUTS if trend > 0 else (0.0,):
        offsets = [-tau * costs - cut * trend * signals.get("trend", 0) for tau in taus]
        outcomes = blending.panel.outcomes(fit.scores, not blending.repeats, offsets)
        kept = round((1 - cut) * trend, 3)
        passed = guard.allowed(Debiased(tau, kept, own) for tau, own in zip(taus, outcomes, strict=True))
        allowed, taus = allowed + passed, taus[: len(passed)]  # a deeper cut is not tried past this one's failure
        if not taus:
            break
    plain = train.select.weighting == "none"
    return select(allowed, Aim(lambda point: point.outcome.ndcg if plain else -point.outcome.gini)) or allowed[0]
