"""Settings of the default model, and of where learning curves go."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from tailwise.pipelines.settings import ConfigSection


class AutoSettings(ConfigSection):
    """The default model, which a run gets that names none."""

    minutes: float | None = Field(default=None, gt=0)
    """The work that its DCR and IID get, in minutes of two idle cores. Default: by the size of the log."""
    sample_events: int = Field(default=2_000_000, ge=1000)
    """They learn from at most so many events, of the users who were active last."""
    search_again: bool = False
    """Find the live span and the policy for repeats anew, although the lake holds a choice."""
    reranker: Literal["prices", "penalty", "allocation"] = "prices"
    """What spreads its lists, as far as ``train.guard`` allows."""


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
