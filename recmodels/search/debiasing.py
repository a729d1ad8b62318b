"""The last stage of a search: as much of popularity is taken off as the guard allows."""

from dataclasses import dataclass

from tailwise.recmodels.policy.rerankers.allocation import exposure_prices
from tailwise.recmodels.search.blending import Blending, Fit
from tailwise.recmodels.search.panel import Outcome
from tailwise.recmodels.settings.methods import AllocationSettings
from tailwise.recmodels.sources.given import UNSCORED

_TAUS: tuple[float, ...] = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.5)
_TREND_CUTS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
"""Shares of the trend's weight. The penalty alone would crowd the lists with the few items that are new and hot."""


@dataclass(frozen=True)
class Debiased:
    tau: float
    """The re-ranker's knob."""
    trend: float
    """The weight that the trend keeps."""
    outcome: Outcome


def debias(blending: Blending, fit: Fit, guard: float, reranker: str = "penalty") -> Debiased:
    """The most even lists whose NDCG, less one standard error of its change, is within the guard of the fit's."""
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
        failed = [outcome.gain(fit.outcome, errors=1) < -guard * fit.outcome.ndcg for outcome in outcomes]
        taus = taus[: [*failed, True].index(True)]  # what lies past a failure could pass only by luck
        allowed += [Debiased(tau, round((1 - cut) * trend, 3), own) for tau, own in zip(taus, outcomes, strict=False)]
        if not taus:
            break
    return min(allowed, key=lambda point: point.outcome.gini)
