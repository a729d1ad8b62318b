"""The one number that trades a finished model's accuracy against its popularity bias."""

import math
from dataclasses import dataclass, replace

from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.policy.rerankers.penalty import penalised
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.registry import RERANKERS


@dataclass(frozen=True)
class Knob:
    """A model's own knob, or the popularity penalty for a model that has none. At 0 it takes no popularity off."""

    name: str
    """Its config key, below ``model``."""
    values: tuple[float, ...]
    """Its grid, with the value that the model ranks by."""
    limits: tuple[float, float]
    ranker: Ranker

    @classmethod
    def of(cls, stored: Stored) -> "Knob":
        model, ranker = stored.model, stored.model.ranker()
        settings = replace(model.settings, fixed_knob=None)
        if not settings.knob and settings.parts.reranker == "none":
            settings = replace(settings, reranker="penalty")
            ranker = penalised(ranker.source, stored.knob, settings, model.popularity)
        limits = None if settings.parts.reranker == "none" else RERANKERS[settings.parts.reranker].knob_limits
        limits = (limits or (-math.inf, math.inf)) if settings.knob else (0.0, 0.0)
        return cls(settings.knob or "", tuple(sorted({*settings.knobs, stored.knob})), limits, ranker)
