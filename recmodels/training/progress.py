"""The learning curve, and every decision that follows from it."""

from dataclasses import dataclass

from tailwise.recmodels.settings import TrainSettings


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


def best_epoch(curve: list[Epoch]) -> Epoch:
    """The earliest of the best; without validation, the last."""
    return curve[-1] if curve[-1].validation is None else max(curve, key=lambda epoch: epoch.validation or 0.0)


def finished(curve: list[Epoch], settings: TrainSettings) -> bool:
    return bool(curve) and (len(curve) >= settings.epochs or len(curve) - best_epoch(curve).epoch >= settings.patience)


def learning_rate(curve: list[Epoch], settings: TrainSettings) -> float:
    """The rate of the next epoch."""
    rate, best, stale = settings.learning_rate, -1.0, 0
    for epoch in curve:
        if epoch.validation is None or settings.decay_patience is None:
            break
        best, stale = (epoch.validation, 0) if epoch.validation > best else (best, stale + 1)
        if stale == settings.decay_patience:
            rate, stale = rate / 10, 0
    return rate
