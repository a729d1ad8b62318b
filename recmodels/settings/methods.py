"""The settings of each debiasing method. ``KNOB`` names a grid among whose values validation chooses."""

from dataclasses import dataclass
from typing import ClassVar

from tailwise.recmodels.settings.sections import Section, bounded

_C: tuple[float, ...] = (0, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 60, 70, 80)


@dataclass(frozen=True)
class DCRSettings(Section):
    """Settings of DCR, which learns interest and conformity apart and takes off popularity's direct effect."""

    KNOB: ClassVar[str] = "c"
    alpha: float = bounded(0.02, ge=0)
    """Weight of the interest and conformity losses (Eq. 30)."""
    beta: float = bounded(0.02, ge=0)
    """Weight of the item popularity loss (Eq. 30)."""
    gamma: float = bounded(0.5, ge=0)
    """Weight of the orthogonality losses (Eq. 30)."""
    c: tuple[float, ...] = bounded(_C, min_length=1)
    """How much of the direct effect of popularity is taken off (Eq. 31)."""
    interest_hidden: int = bounded(150, ge=1)
    """Hidden width of the interest networks (Eq. 9, 11)."""
    popularity_hidden: int = bounded(100, ge=1)
    """Hidden width of the conformity and popularity networks (Eq. 8, 10)."""
    attention_hidden: int = bounded(50, ge=1)
    """Hidden width of the network that mixes the two matches (Eq. 18)."""
    centred: bool = True
    """Under a softmax loss, take the mean off the item networks' outputs. Without that, training stalls."""


@dataclass(frozen=True)
class IIDSettings(Section):
    """Settings of IID, which keeps popularity out of every column of the item vectors."""

    orthogonality: float = bounded(0.05, ge=0)
    """α₁ of Eq. 1: the weight that makes the item table's columns orthonormal."""
    neutrality: float = bounded(0.05, ge=0)
    """α₂ of Eq. 1: the weight that decorrelates each column from popularity."""

    def __post_init__(self) -> None:
        if self.orthogonality + self.neutrality >= 1:
            raise ValueError("orthogonality + neutrality must be below 1: the rest weighs the recommendation loss")


@dataclass(frozen=True)
class PIDSettings(Section):
    """Settings of PID, which gathers popularity in one column of the item vectors, apart from the others."""

    alpha: float = bounded(0.2, ge=0, lt=1)
    """Weight of the term that keeps the free columns from predicting popularity."""


@dataclass(frozen=True)
class MACRSettings(Section):
    """Settings of MACR, which takes off what the item and the user would score without their match."""

    KNOB: ClassVar[str] = "c"
    alpha: float = bounded(1.0, ge=0)
    """Weight of the item head's loss. At its authors' 0.001, our row-wise gate falls with popularity."""
    beta: float = bounded(0.001, ge=0)
    """Weight of the user head's loss."""
    c: tuple[float, ...] = bounded(_C, min_length=1)
    """The match that every item is measured against."""


@dataclass(frozen=True)
class DICESettings(Section):
    """Settings of DICE, which gives interest and conformity each half of every vector."""

    weight: float = bounded(0.1, ge=0)
    """Of the interest and conformity losses, in the first epoch."""
    discrepancy: float = bounded(0.01, ge=0)
    """Weight of the distance correlation between the two halves."""
    margin: float = bounded(40.0, ge=0)
    """How many more events than the positive a more popular negative must have, in the first epoch."""
    pool: int = bounded(40, ge=1)
    """The fewest items from which the sampler will draw."""
    decay: float = bounded(0.9, gt=0, le=1)
    """The curriculum: multiplies the weight and the margin after each epoch."""


@dataclass(frozen=True)
class PDSettings(Section):
    """Settings of PD and PDA, which train with popularity as a factor, and rank without it or with a forecast."""

    gamma: float = bounded(0.1, ge=0)
    """The exponent of popularity."""
    stages: int = bounded(10, ge=1)
    """Equal stretches of time in which popularity is counted."""
    trend: float = bounded(0.5, ge=0)
    """PDA's forecast carries on this share of the last change."""


@dataclass(frozen=True)
class CausESettings(Section):
    """Settings of CausE, which ties the item vectors to ones learned from an evenly exposed sample."""

    share: float = bounded(0.1, gt=0, lt=1)
    """About this share of training events stands in for a uniformly exposed sample."""
    pull: float = bounded(0.01, ge=0)
    """Weight of the squared distance between the two item tables."""


@dataclass(frozen=True)
class RecentSettings(Section):
    """Settings of the list of recent bestsellers."""

    share: float = bounded(0.1, gt=0, le=1)
    """The last part of the training period in which events count; without times, of each history."""


@dataclass(frozen=True)
class PenaltySettings(Section):
    """Settings of the re-ranker that lowers each score by the item's popularity."""

    KNOB: ClassVar[str] = "tau"
    tau: tuple[float, ...] = bounded((0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1, 1.25, 1.5, 2, 3), min_length=1)
    """τ of s − τ·ln(n + 1)."""


@dataclass(frozen=True)
class CentringSettings(Section):
    """Settings of the re-ranker that lowers each score by the item's mean score."""

    KNOB: ClassVar[str] = "weight"
    weight: tuple[float, ...] = bounded((0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1), min_length=1)
    """The share of an item's mean score that is taken off."""


@dataclass(frozen=True)
class QualitySettings(Section):
    """Settings of the re-ranker that adds an item term learned from random traffic."""

    KNOB: ClassVar[str] = "weight"
    weight: tuple[float, ...] = bounded((0, 0.1, 0.25, 0.5, 0.75, 1, 1.25), min_length=1)
    """The share of the learned item term that is added."""


@dataclass(frozen=True)
class AllocationSettings(Section):
    """Settings of the re-ranker that prices items, so that each gets a fair share of the slots."""

    KNOB: ClassVar[str] = "weight"
    weight: tuple[float, ...] = bounded((0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 1), min_length=1)
    """The share of each item's price that is taken off its score."""
    floor: float = bounded(0.2, ge=0, lt=1)
    """At full prices, each item has about this share of the slots that an even spread would give it."""
    cap: float = bounded(10.0, gt=1)
    """Likewise, at most this multiple."""


@dataclass(frozen=True)
class PriceSettings(Section):
    """Settings of the re-ranker that prices the two-stage model's chances, so that more items find buyers."""

    KNOB: ClassVar[str] = "strength"
    strength: tuple[float, ...] = bounded((0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2), min_length=1)
    """Multiplies the prices. At 1 they cost about 6% of the expected hits."""


@dataclass(frozen=True)
class XQuADSettings(Section):
    """Settings of xQuAD, which mixes head and tail items in each list as the user's history does."""

    KNOB: ClassVar[str] = "weight"
    weight: tuple[float, ...] = bounded((0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1), min_length=1)
    """λ: how much a group's want of slots counts against relevance."""
    pool: int = bounded(100, ge=1)
    """How many of the model's best items are put in a new order."""
    head_share: float = bounded(0.8, gt=0, lt=1)
    """The head is the most popular items that together hold this share of training events."""
    smooth: bool = True
    """False is the binary form, in which one item satisfies its group."""

    def __post_init__(self) -> None:
        if not all(0 <= weight <= 1 for weight in self.weight):
            raise ValueError("each weight must be from 0 to 1")
