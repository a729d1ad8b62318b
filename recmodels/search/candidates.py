"""What a search's stages hand on, and the clock that they share."""

import time
from dataclasses import dataclass

from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.sources.base import Source


@dataclass(frozen=True)
class Contender:
    """A model that has been fitted to the sample."""

    model: ModelSettings
    source: Source
    train: TrainSettings | None = None
    """Of one that is trained in epochs."""


@dataclass(frozen=True)
class Deadline:
    """A moment by which some work must end."""

    at: float

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.monotonic() + seconds)

    @property
    def left(self) -> float:
        return max(self.at - time.monotonic(), 0.0)

    def share(self, share: float) -> "Deadline":
        """The end of this share of the time that is left."""
        return Deadline.after(share * self.left)
