"""Settings of the search for a model, and of where learning curves go."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from tailwise.pipelines.settings import ConfigSection


class AutoSettings(ConfigSection):
    """How a run that names no model searches for one."""

    minutes: float | None = Field(default=None, gt=0)
    """About how long the search may take. Default: 1.25 for 100,000 events, and twice that for four times as many."""
    sample_events: int = Field(default=2_000_000, ge=1000)
    """A larger log is searched on a random sample of its users, with about this many events."""
    search_again: bool = False
    """Search on the latest events, although the lake holds a choice."""
    reranker: Literal["penalty", "allocation"] = "penalty"
    """What spreads the chosen model's lists, as far as ``train.guard`` allows."""


class TrackSettings(ConfigSection):
    """Where learning curves and each night's figures are sent."""

    tensorboard: Path | None = None
    """A folder for TensorBoard's event files, with one below it per run."""
    mlflow: str | None = None
    """An MLflow tracking URI."""
    experiment: str = Field(default="tailwise", min_length=1)
    """MLflow's experiment."""
    prometheus: Path | None = None
    """A file to which `run` and `publish` write the night's figures, in Prometheus' text format."""
