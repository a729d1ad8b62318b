"""The learning curve, and every decision that follows from it."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from tailwise.recmodels.settings.training import TrainSettings


@dataclass(frozen=True)
class Epoch:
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
    """Where the knob is surely liked more than no debiasing, the undebiased plain figure, which the guard reads."""

    def reaches(self, floor: float | None) -> bool:
        if floor is None or self.plain is None:
            return True
        return max(self.plain - self.standard_error, self.excused_by or 0.0) >= floor


def stored_curve(folder: Path) -> list[Epoch]:
    """The curve in a model's folder."""
    return [Epoch(**epoch) for epoch in json.loads((folder / "model.json").read_text())["curve"]]


def best_epoch(curve: list[Epoch]) -> Epoch:
    """The earliest of the best under the guard; without validation, the last.

    An epoch whose undebiased figure lifts the floor above the best so far takes its place, so one set of weights is
    all that a training must keep.
    """
    best = curve[0]
    for epoch in curve[1:]:
        better = epoch.validation is None or epoch.validation > (best.validation or 0.0)
        if epoch.reaches(epoch.floor) and (better or not best.reaches(epoch.floor)):
            best = epoch
    return best


def gains(curve: list[Epoch]) -> list[bool]:
    """Whether each epoch became the best, or lifted the guard's floor."""
    floors = [-1.0, *(epoch.floor or -1.0 for epoch in curve)]
    return [best_epoch(curve[:n]) is curve[n - 1] or floors[n] > floors[n - 1] for n in range(1, len(curve) + 1)]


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
