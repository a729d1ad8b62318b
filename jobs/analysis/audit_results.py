"""What an audit finds, as ``--json`` gives it."""

from typing import NotRequired, TypedDict

from tailwise.recmodels.evaluation.intervals import Interval


class AuditedLog(TypedDict):
    """The log against which lists are audited, and its popularity groups."""

    items: int
    events: int
    k: int | None
    tail_below: int
    head_above: int
    catalogue: dict[str, float]
    """Each group's share of the items."""
    log: dict[str, float]
    """Each group's share of the events."""
    rejects: dict[str, dict[str, int]]


class ArmSpread(TypedDict):
    """How widely all the lists of one arm spread over the catalogue."""

    name: str
    gini: float
    coverage: float


class Arm(ArmSpread):
    """The figures of one arm of a test, or of one table of lists."""

    users: int
    rows: int
    judged: NotRequired[int]
    """How many of its users have later events."""
    figures: dict[str, Interval]
    changes: NotRequired[dict[str, Interval]]
    """Each figure's relative change from the control."""


class SampleRatio(TypedDict):
    """The test of whether the arms' numbers of users fit their planned shares."""

    p: float
    mismatch: bool


class Verdict(TypedDict):
    """What a test of two releases says."""

    test: int
    outcome: str
    change: Interval
    """The challenger's, per user, from the current release's."""
    trusted: bool
    """Whether both arms have enough users, in the planned shares."""
    winner: str | None


class AuditResult(AuditedLog):
    """The log's popularity groups, and each arm's figures with the control first."""

    arms: list[Arm]
    sample_ratio: SampleRatio | None
    verdict: NotRequired[Verdict]
