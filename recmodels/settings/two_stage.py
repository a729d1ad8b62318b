"""The settings of the two-stage model."""

from dataclasses import dataclass
from typing import Literal, get_args

from tailwise.recmodels.settings.sections import Section, bounded

TWO_STAGE = "two_stage"
LARGE_LOG = 4_000_000
"""More events are read in groups of shards, and later nights top up the fit."""
OptionalSource = Literal["dcr", "iid", "als", "lately", "follows", "neighbours", "history"]
"""The sources that a model can do without, the costliest first. The trend is always there, as it fills any list."""


@dataclass(frozen=True)
class TwoStageSettings(Section):
    """Settings of the two-stage model, in which sources retrieve candidates and a small ranker orders them."""

    sources: tuple[OptionalSource, ...] = get_args(OptionalSource)
    """The sources that are tried beside the trend. One that adds nothing is dropped."""
    minutes: float | None = bounded(None, gt=0)
    """The work that DCR and IID get, in minutes of two idle cores. Default: by the size of the log."""
    sample_events: int = bounded(2_000_000, ge=1000)
    """They learn from at most so many events, of the users who were active last."""
