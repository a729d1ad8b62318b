"""Settings of compare and tune."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tailwise.pipelines.settings import ConfigSection
from tailwise.recmodels.settings.evaluation import MetricWeighting, Selection

BiasMetric = Literal[
    "items_hit", "hits_outside_head", "hit_gini", "average_popularity", "gini", "tail_share", "coverage", "novelty"
]
HIGHER_IS_FAIRER = ("items_hit", "hits_outside_head", "tail_share", "coverage", "novelty")
Value = bool | int | float | str


@dataclass(frozen=True)
class PlainAccuracy(Selection):
    """An accuracy metric that by default gives every target the same weight."""

    weighting: MetricWeighting = "none"


class CompareSettings(ConfigSection):
    """Which methods `compare` tries, and the rule by which one wins."""

    rule: Literal["likes", "least_bias"] = "likes"
    """What wins. Giving ``budget``, ``bias`` or ``least_gain`` makes ``least_bias`` the default."""
    methods: tuple[str, ...] | None = Field(default=None, min_length=1)
    """Each a method, perhaps with switches or on another backbone: ``dcr+penalty``, ``ease/centring``."""
    seeds: int = Field(default=3, ge=1)
    """How many, counted up from ``seed``."""
    accuracy: PlainAccuracy = PlainAccuracy()
    """The figure that the guard or the budget protects."""
    guard: float = Field(default=0.1, ge=0, le=1)
    """Under ``likes``, the share of the base's plain accuracy that may be lost."""
    traffic_lifts_guard: bool = True
    """Whether a setting may lose more if random traffic shows that people like it significantly better."""
    liked_by: Literal["items_hit", "ipw", "none"] = "items_hit"
    """What chooses without random traffic: the items that get a hit, or weighted or plain accuracy."""
    budget: float = Field(default=0.01, ge=0, le=1)
    """Under ``least_bias``, the share of the base's accuracy that may be lost."""
    bias: BiasMetric = "items_hit"
    """Of the top ``accuracy.k``. The setting that improves this most wins."""
    least_gain: float = Field(default=0.01, gt=0)
    """A setting must improve the bias by at least this share of the base's."""

    @property
    def protected(self) -> MetricWeighting:
        """The weighting of the accuracy that the rule limits the loss of."""
        return "none" if self.rule == "likes" else self.accuracy.weighting

    @model_validator(mode="before")
    @classmethod
    def _rule_of_the_keys(cls, given: Any) -> Any:
        budgeted = isinstance(given, dict) and given.keys() & {"budget", "bias", "least_gain"}
        return {"rule": "least_bias"} | given if budgeted else given


class Range(ConfigSection):
    """The numbers from which `tune` draws a key's values."""

    low: int | float
    high: int | float
    """If both are whole numbers, so are the values."""
    log: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 for a log scale")
        return self


class TuneSettings(ConfigSection):
    """Which values `tune` tries, and how it searches among them."""

    space: dict[str, Annotated[tuple[Value, ...], Field(min_length=1)] | Range] = Field(default_factory=dict)
    """For each config key, a list of values or a range. By default, those that matter most for the model."""
    search: Literal["optuna", "grid", "each"] = "optuna"
    """``grid`` tries every combination, and ``each`` changes one key at a time."""
    trials: int = Field(default=20, ge=1)
    """Of ``optuna``."""
    grace: int = Field(default=10, ge=1)
    """``optuna`` stops a trial that lags after this many epochs, and again at each doubling."""


class RerankSettings(ConfigSection):
    """How `rerank` reads another system's scores, and how strongly it debiases them."""

    user: str | None = None
    """A column of the table of scores, where its name is not a usual one. Likewise the two below."""
    item: str | None = None
    score: str | None = None
    strength: float | None = Field(default=None, ge=0)
    """Rank by −ln(rank) − strength × ln(n + 1), and sweep nothing. 0.3 is mild, and 1 strong."""
