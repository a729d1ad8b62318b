"""Settings of evaluation, and of the figure that chooses."""

from dataclasses import dataclass
from typing import Literal

from tailwise.recmodels.settings.sections import Section, bounded

AccuracyMetric = Literal["ndcg", "hit_rate", "recall", "precision", "mrr", "map"]

CandidateSet = Literal["full", "sampled"]

MetricWeighting = Literal["none", "ipw"]


@dataclass(frozen=True)
class Selection(Section):
    """The validation figure that chooses the epoch and the inference knob."""

    metric: AccuracyMetric = "ndcg"
    k: int = bounded(10, ge=1)
    candidates: CandidateSet = "full"
    weighting: MetricWeighting = "ipw"


@dataclass(frozen=True)
class EvaluateSettings(Section):
    """Which users and targets are measured, and how their metrics are weighted."""

    ks: tuple[int, ...] = (5, 10, 20)
    """List lengths at which metrics are taken."""
    negatives: int = bounded(100, ge=1)
    """Sampled negatives per user."""
    weight_floor: int = bounded(5, ge=1)
    """A target with n events weighs 1 / max(n, floor) ** exponent in the weighted metrics."""
    weight_exponent: float = bounded(1.0, ge=0)
    """See ``weight_floor``."""
    validation_in_history: bool = True
    """Whether validation events join the history, and so the seen items, at test."""
    new_users: bool = True
    """Evaluate a user who first appears in a held-out part, with the first half of their events as the history."""
    targets: Literal["all", "next"] = "all"
    """All of a user's events in a part, or only the last one, predicted from every event before it."""
    average: Literal["evaluated", "all_users", "pid_iid"] = "evaluated"
    """Whom plain accuracy is averaged over. ``pid_iid`` is all users and two empty rows, as in that paper's code."""
    head_share: float = bounded(0.5, gt=0, lt=1)
    """The head is the most popular items that together hold this share of training events."""
    tail_share: float = bounded(0.2, gt=0, lt=1)
    """The tail is the least popular items that together hold at most this share."""
    user_share: float = bounded(1.0, gt=0, le=1)
    """Evaluate a fixed sample of this share of the users."""
    precision: float = bounded(0.1, gt=0)
    """Say how much random traffic would put the like rate within this share of itself."""

    def __post_init__(self) -> None:
        if not self.ks or min(self.ks) < 1 or len(set(self.ks)) < len(self.ks):
            raise ValueError("ks needs distinct list lengths of 1 or more")
        if self.head_share + self.tail_share > 1:
            raise ValueError("head_share + tail_share cannot exceed 1")
