"""The kinds of entry that the registry holds. Each owns its settings, its search space and what it is able to do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Member = str | Callable[..., Any]
"""A class or a function. Ours are named by their path below ``recmodels``, so a config is checked without torch."""


class Span(NamedTuple):
    """The values among which `tailwise tune` searches. If both ends are whole numbers, so are the values."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What every kind of entry can have."""

    settings: type[Any] | None = None
    """A frozen dataclass with a default for each field."""
    space: Mapping[str, Span] = field(default_factory=dict, hash=False)
    """For some fields of the settings, what a search tries by default."""


@dataclass(frozen=True)
class Backbone(Entry):
    """A neural backbone. One with no history encoder knows its users by a table alone."""

    encoder: Member | None = None
    tables: Member = "backbones.tables:Tables"
    masked: bool = False
    """Whether the encoder learns to fill in hidden items, rather than to predict each next one."""
    timed: bool = False
    """Whether the encoder can read the time between two events."""


@dataclass(frozen=True)
class Solver(Entry):
    """A simple backbone: a whole head that is solved from the user-item matrix, with no loss."""

    head: Member
    random: bool = False
    """Whether the seed changes the solution."""
    dense: bool = False
    """Whether it holds items × items weights. Its settings then have ``bytes_needed(items)``."""


@dataclass(frozen=True)
class Loss(Entry):
    """A recommendation loss. A function that has settings gets them as its argument ``settings``."""

    function: Member
    shared: Member | None = None
    """Draws the negatives that a batch shares. Without it, each position has its own."""
    negatives: int = 1
    """How many negatives it takes, unless the settings give another number."""
    pairwise: bool = False
    """Whether it reads only differences of scores, and so needs no logits."""
    calibrated: bool = False
    """Whether the function takes the number of ``items`` and gBCE's ``calibration``."""
    any_sampler: bool = False
    """Whether it can correct for negatives that are not drawn uniformly."""
    exhaustive: bool = False
    """Whether every item is a negative."""
    exact_positive: bool = False
    """Whether only the negatives are corrected for their sampler, so that their sum estimates that over all items."""


@dataclass(frozen=True)
class Regulariser(Entry):
    """A term on the item table that joins a method's loss."""

    member: Member


@dataclass(frozen=True)
class Reranker(Entry):
    """A step after a model's finished scores. The member makes a ``Ranker`` of a head."""

    member: Member
    pointwise: bool = True
    """Whether an item has a score of its own, apart from the list in which it stands."""
    knob_limits: tuple[float, float] | None = None
    """The least and the greatest value of the knob that mean anything."""
    learns_costs: bool = False
    """Whether the member is instead an ``ItemCosts``, which learns from the finished model and is stored with it."""
    needs_traffic: bool = False
    """Whether it learns from reactions to random traffic."""


@dataclass(frozen=True)
class Method(Entry):
    """A combination of debiasing parts. The settings can add a weighting, regulariser or re-ranker that it lacks."""

    head: Member = "debiasing.heads.plain:Plain"
    section: str | None = None
    """The name under which the head's settings stand. Several methods can share one."""
    weighting: str = "none"
    regulariser: str = "none"
    reranker: str = "none"
    loss: str = "bce"
    """The loss, unless the settings name another."""
    only_loss: bool = False
    learns: bool = True
    sampler: Member = "batching.samplers:Uniform"
    """Draws each position's own negatives."""
    random: bool = False
    """Whether the seed changes a head that learns nothing."""
    dot_only: bool = False
    """Whether the head keeps a column of its own in a dot product."""
    needs_skipped: bool = False
    """Whether its negatives are the items that users were shown and did not take."""
    needs_traffic: bool = False
    """Whether it learns from reactions to random traffic."""
