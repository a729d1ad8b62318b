"""The learning curve, and every decision that follows from it."""

import json
import math
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, pairwise
from pathlib import Path

from tailwise.recmodels.selection.select import Aim, Guard, select
from tailwise.recmodels.settings.training import TrainSettings


@dataclass(frozen=True)
class Epoch:
    """One pass over the training events, and what validation found after it."""

    epoch: int
    """From 1."""
    loss: float | None
    """None for a model that does not learn."""
    validation: float | None
    """At the best knob. None for a dataset with no validation cases."""
    knob: float
    by_knob: list[float]
    seconds: float
    validation_seconds: float = 0.0
    """The part of ``seconds`` that validation took."""
    plain: float | None = None
    """The unweighted validation figure at the chosen knob."""
    standard_error: float = 0.0
    """The standard error of what the chosen knob changed in ``plain``."""
    floor: float | None = None
    """The least plain accuracy that the guard allows, from the best undebiased figure so far. None with no guard."""
    gate_correlation: float | None = None
    """Spearman's, of the item gate with popularity. Only if it is positive does the knob take popularity off."""
    terms: dict[str, float] = field(default_factory=dict, hash=False)
    """The means over the epoch of a head's loss terms, before their weights, and of DCR's attention."""
    by_likes: bool = False
    """Whether ``validation`` and ``by_knob`` are like rates under random traffic."""
    excused_by: float | None = None
    """The undebiased plain figure, where the knob is liked significantly more than no debiasing."""

    @property
    def guarded(self) -> float:
        """What the guard reads: plain accuracy less one standard error, unless likes excuse that."""
        return math.inf if self.plain is None else max(self.plain - self.standard_error, self.excused_by or 0.0)


def stored_curve(folder: Path) -> list[Epoch]:
    """The curve in a model's folder."""
    return [Epoch(**epoch) for epoch in json.loads((folder / "model.json").read_text())["curve"]]


def best_epoch(curve: list[Epoch]) -> Epoch:
    """The earliest of the best under the guard; without validation, the last.

    An epoch whose undebiased figure lifts the floor above the best so far takes its place, so one set of weights is
    all that a training must keep.
    """
    return reduce(_better, curve)


def _better(best: Epoch, epoch: Epoch) -> Epoch:
    if epoch.validation is None:
        return epoch
    guard = Guard[Epoch](lambda each: each.guarded, epoch.floor or 0.0)
    return select((best, epoch), Aim(lambda each: each.validation or 0.0), guard) or best


def gains(curve: list[Epoch]) -> list[bool]:
    """Whether each epoch became the best, or lifted the guard's floor."""
    floors = pairwise([-1.0, *(epoch.floor or -1.0 for epoch in curve)])
    so_far = zip(curve, accumulate(curve, _better), floors, strict=True)
    return [best is epoch or floor > before for epoch, best, (before, floor) in so_far]


def finished(curve: list[Epoch], settings: TrainSettings) -> bool:
    return bool(curve) and (len(curve) >= settings.epochs or not any(gains(curve)[-settings.patience :]))


def learning_rate(curve: list[Epoch], settings: TrainSettings) -> float:
    """The rate of the next epoch."""
    rate, stale = settings.learning_rate, 0
    for gained in gains(curve):
        stale = 0 if gained else stale + 1
        if stale == settings.decay_patience:
            rate, stale = rate / 10, 0
    return rate


def epoch_words(epoch: Epoch) -> str:
    """Describe an epoch in one line."""
    figure = "" if epoch.validation is None else f", validation {epoch.validation:.4f}"
    return f"epoch {epoch.epoch}, loss {epoch.loss:.4f}{figure}"
