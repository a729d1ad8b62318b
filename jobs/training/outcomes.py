"""What a worker reports of a training."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Trained:
    """A training that stored its model, and what validation chose. The fields are columns of the table ``runs``."""

    epochs: int
    best_epoch: int
    knob: float
    validation: float | None


@dataclass(frozen=True)
class Failed:
    """A training that stored no model. A worker returns this, as Ray would answer an exception by trying again."""

    error: str
    advice: str = "try a lower train.learning_rate"
