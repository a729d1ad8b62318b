"""What a trial tells Ray Tune after each epoch."""

from dataclasses import asdict
from typing import Any, NotRequired, TypedDict

from tailwise.pipelines.errors import InputError
from tailwise.recmodels.training.progress import Epoch, best_epoch


class TrialReport(TypedDict):
    """A trial's state. Tune stops trials by ``epoch`` and ``best``. One that failed has only those and ``error``."""

    epoch: int
    best: float
    """The best epoch's validation figure."""
    error: NotRequired[str]
    latest: NotRequired[dict[str, Any]]
    """The fields of the newest ``Epoch``."""
    chosen: NotRequired[dict[str, Any]]
    """Likewise of the best."""
    fresh: NotRequired[bool]
    """Whether the newest has just been trained, rather than read from the lake."""


def report_of(curve: list[Epoch], fresh: bool) -> TrialReport:
    """Report a learning curve so far."""
    best = best_epoch(curve)
    if best.validation is None:
        raise InputError("no user has both a history and a new validation item")
    return TrialReport(
        epoch=len(curve), best=best.validation, latest=asdict(curve[-1]), chosen=asdict(best), fresh=fresh
    )


def failure(cause: str) -> TrialReport:
    """Report a trial that scores below any other."""
    return TrialReport(epoch=0, best=-1.0, error=cause)
