"""Settings of models, training and evaluation.

These are plain dataclasses, so that they work without pydantic. ``jobs`` validates them, bounds included.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeVar

from tailwise.recmodels.registry import BACKBONES, LOSSES, METHODS

T = TypeVar("T")
AccuracyMetric = Literal["ndcg", "hit_rate", "recall", "precision", "mrr", "map"]
Candidates = Literal["full", "sampled"]
MetricWeighting = Literal["none", "ipw"]


def bounded(default: T, **bounds: float) -> T:
    """A field with the bounds ``ge``, ``gt``, ``le`` or ``lt``."""
    return field(default=default, metadata=bounds)


class Section:
    """Tells pydantic, where it is used, to refuse unknown keys."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


@dataclass(frozen=True)
class DCRSettings(Section):
    alpha: float = bounded(0.02, ge=0)
    """Weight of the interest and conformity losses (Eq. 30)."""
    beta: float = bounded(0.02, ge=0)
    """Weight of the item popularity loss (Eq. 30)."""
    gamma: float = bounded(0.5, ge=0)
    """Weight of the orthogonality losses (Eq. 30)."""
    c: tuple[float, ...] = (0, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 60, 70, 80)
    """Values of c (Eq. 31) among which validation chooses."""
    interest_hidden: int = bounded(150, ge=1)
    """Hidden width of the interest networks (Eq. 9, 11)."""
    popularity_hidden: int = bounded(100, ge=1)
    """Hidden width of the conformity and popularity networks (Eq. 8, 10)."""
    attention_hidden: int = bounded(50, ge=1)
    """Hidden width of the network that mixes the two matches (Eq. 18)."""

    def __post_init__(self) -> None:
        if not self.c:
            raise ValueError("c needs at least one value")


@dataclass(frozen=True)
class IIDSettings(Section):
    orthogonality: float = bounded(0.05, ge=0)
    """α₁ of Eq. 1: the weight that makes the item table's columns orthonormal."""
    neutrality: float = bounded(0.05, ge=0)
    """α₂ of Eq. 1: the weight that decorrelates each column from popularity."""

    def __post_init__(self) -> None:
        if self.orthogonality + self.neutrality >= 1:
            raise ValueError("orthogonality + neutrality must be below 1: the rest weighs the recommendation loss")


@dataclass(frozen=True)
class ModelSettings(Section):
    backbone: str = "sasrec"
    """What encodes users and items."""
    method: str = "dcr"
    """The debiasing method."""
    loss: str = "bce"
    """The recommendation loss."""
    weighting: Literal["none", "ips", "ips_c", "ips_cn", "ipw"] = "none"
    """Inverse-propensity weights on that loss, with any method."""
    width: int = bounded(50, ge=1)
    """Length of an item's vector."""
    user_width: int | None = bounded(None, ge=1)
    """Gives a sequential backbone a user table of this width too (DCR Eq. 6)."""
    max_len: int = bounded(50, ge=1)
    """How many of the newest items a sequential backbone reads."""
    blocks: int = bounded(2, ge=1)
    """Depth of a sequential backbone."""
    heads: int = bounded(1, ge=1)
    """Attention heads."""
    dropout: float = bounded(0.2, ge=0, le=0.99)
    """Dropout rate of a sequential backbone."""
    dcr: DCRSettings = DCRSettings()
    iid: IIDSettings = IIDSettings()

    def __post_init__(self) -> None:
        for key, known in (("backbone", BACKBONES), ("method", METHODS), ("loss", LOSSES)):
            if getattr(self, key) not in known:
                raise ValueError(f"{key} {getattr(self, key)!r} is unknown; choose one of {', '.join(known)}")
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        if self.user_width and not self.sequential:
            raise ValueError(f"user_width is for sequential backbones: the users of {self.backbone} have `width`")

    @property
    def sequential(self) -> bool:
        return BACKBONES[self.backbone].encoder is not None

    @property
    def user_table_width(self) -> int | None:
        """None for a model with no user table."""
        return self.user_width if self.sequential else self.width


@dataclass(frozen=True)
class Selection(Section):
    """The validation figure that chooses the epoch and the inference knob."""

    metric: AccuracyMetric = "ndcg"
    k: int = bounded(10, ge=1)
    candidates: Candidates = "full"
    weighting: MetricWeighting = "ipw"


@dataclass(frozen=True)
class TrainSettings(Section):
    epochs: int = bounded(100, ge=1)
    """The most passes over the training events."""
    patience: int = bounded(20, ge=1)
    """Stop after this many epochs without a gain on validation."""
    batch_size: int = bounded(128, ge=1)
    """Examples per step over all workers: users for a sequential backbone, events for the others."""
    negatives: int = bounded(1, ge=1)
    """Uniform negatives per positive."""
    learning_rate: float = bounded(0.001, gt=0)
    """Adam's step size."""
    decay_patience: int | None = bounded(None, ge=1)
    """Divide the learning rate by ten each time this many epochs pass without a gain."""
    betas: tuple[float, float] = (0.9, 0.98)
    """Adam's decay rates."""
    weight_decay: float = bounded(0.0, ge=0)
    """L2 penalty, added to the gradient."""
    shuffle_shards: int = bounded(8, ge=1)
    """How many shards a worker holds in memory and shuffles together."""
    workers: int = bounded(1, ge=1)
    """Training processes."""
    device: Literal["cpu", "cuda"] = "cpu"
    """``cuda`` gives each worker one GPU and uses NCCL; ``cpu`` uses gloo."""
    select: Selection = Selection()

    def __post_init__(self) -> None:
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("betas must be at least 0 and below 1")


@dataclass(frozen=True)
class EvaluateSettings(Section):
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
    average: Literal["evaluated", "all_users", "pid_iid"] = "evaluated"
    """Whom plain accuracy is averaged over. ``pid_iid`` is all users and two empty rows, as in that paper's code."""
    head_share: float = bounded(0.5, gt=0, lt=1)
    """The head is the most popular items that together hold this share of training events."""
    tail_share: float = bounded(0.2, gt=0, lt=1)
    """The tail is the least popular items that together hold at most this share."""
    user_share: float = bounded(1.0, gt=0, le=1)
    """Evaluate a fixed sample of this share of the users."""

    def __post_init__(self) -> None:
        if not self.ks or min(self.ks) < 1 or len(set(self.ks)) < len(self.ks):
            raise ValueError("ks needs distinct list lengths of 1 or more")
        if self.head_share + self.tail_share > 1:
            raise ValueError("head_share + tail_share cannot exceed 1")
