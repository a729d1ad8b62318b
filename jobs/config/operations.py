"""Settings of publishing and of looking after a lake."""

from pydantic import Field

from tailwise.jobs.config.analysis import BiasMetric
from tailwise.pipelines.settings import ConfigSection
from tailwise.recmodels.settings.evaluation import AccuracyMetric, MetricWeighting


class GateAccuracy(ConfigSection):
    """The accuracy metric by which the gate compares models."""

    metric: AccuracyMetric = "ndcg"
    k: int = Field(default=10, ge=1)
    weighting: MetricWeighting = "none"


class GateSettings(ConfigSection):
    """The checks that a model must pass before it is published."""

    accuracy: GateAccuracy = GateAccuracy()
    """Over the whole catalogue."""
    bias: BiasMetric = "average_popularity"
    """Of the top ``accuracy.k``."""
    least_accuracy: float | None = None
    worst_bias: float | None = None
    """An upper limit for ``average_popularity`` and ``gini``, and a lower one for the others."""
    accuracy_loss: float | None = Field(default=0.05, ge=0)
    """The share of the best recent release's accuracy that may be lost. A larger loss fails if it is no noise."""
    popular_loss: float | None = Field(default=0.0, ge=0)
    """Likewise, of the bestseller list's accuracy."""
    releases: int = Field(default=3, ge=1)
    """How many of the latest releases are measured, beside the one that was best at the last decision."""
    bias_rise: float | None = Field(default=0.25, ge=0)
    """The share by which the bias may be worse than that release's. Two fits to nearly one log differ by a sixth."""
    share: float = Field(default=1.0, ge=0, le=1)
    """The share of the users who get the new release. Below 1 it is the challenger of an A/B test, and 0 ends that."""


class CleanSettings(ConfigSection):
    """What `clean` keeps."""

    keep_runs: int | None = Field(default=None, ge=0)
    """Remove all finished runs but this many of the newest, and those that the last two releases need."""
    history_hours: int = Field(default=168, ge=0)
    """Files that a table stopped using this recently stay, for readers that are still at work."""


class LockSettings(ConfigSection):
    """How writers of one lake wait for each other."""

    wait: float = Field(default=0, ge=0)
    """Seconds to wait for another writer of the lake."""
    lease: float = Field(default=120, ge=4)
    """In an object store, the seconds after which a silent writer counts as dead."""
