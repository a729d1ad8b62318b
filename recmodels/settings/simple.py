"""The settings of the simple backbones, and of a blend of them with any model."""

from dataclasses import astuple, dataclass

from tailwise.recmodels.settings.sections import Section, bounded

_EASE_MATRICES = 4
"""Of items × items floats, at the peak of fitting or storing."""


@dataclass(frozen=True)
class SimpleSettings(Section):
    """How a backbone that is fitted without epochs weighs old events."""

    half_life_days: float | None = bounded(None, gt=0)
    """A training event this old counts half."""
    recency: float = bounded(0.0, ge=0, le=4)
    """When a user is scored, their r-th newest event weighs 1 / r ** recency."""


@dataclass(frozen=True)
class GivenSettings(Section):
    """Which of another system's scores stand in for a trained model."""

    scores: str | None = None
    """The id under which `tailwise rerank` has stored another system's scores."""


@dataclass(frozen=True)
class ALSSettings(SimpleSettings):
    """Settings of ALS, a matrix factorisation by alternating least squares."""

    factors: int = bounded(64, ge=1, le=4096)
    """Length of an item's vector."""
    ridge: float = bounded(30.0, gt=0)
    """The L2 penalty on the vectors."""
    confidence: float = bounded(5.0, ge=0)
    """How much more than an empty cell a taken one weighs."""
    iterations: int = bounded(10, ge=1)
    """Passes over the users and the items."""


@dataclass(frozen=True)
class EASESettings(SimpleSettings):
    """Settings of EASE, a linear item-to-item model that is solved in closed form."""

    ridge: float = bounded(300.0, gt=0)
    """λ, the L2 penalty on the weights."""

    @staticmethod
    def bytes_needed(items: int) -> int:
        return _EASE_MATRICES * 4 * items**2


@dataclass(frozen=True)
class ItemKNNSettings(SimpleSettings):
    """Settings of item neighbours, which score an item by how often it occurs with the user's own."""

    neighbours: int = bounded(100, ge=1, le=10_000)
    """How many each item keeps."""
    damping: float = bounded(0.5, ge=0, le=1)
    """Co-occurrence is divided by the neighbour's count to this power: 0.5 is the cosine, and 0 favours bestsellers."""


@dataclass(frozen=True)
class BlendSettings(Section):
    """The weights with which a model's score, simple backbones and plain counts are added up."""

    own: float = 1.0
    """Weight of the score of the backbone with its method."""
    als: float = 0.0
    """Weight of ALS's score."""
    ease: float = 0.0
    """Weight of EASE's score."""
    itemknn: float = 0.0
    """Weight of the item neighbours' score."""
    popularity: float = 0.0
    """Weight of ln(n + 1)."""
    trend: float = 0.0
    """Weight of the logarithm of an item's recent events."""
    seen: float = 0.0
    """Added to each item of the user's history."""
    frequency: float = 0.0
    """Weight of the logarithm of how often the user took the item."""
    freshness: float = 0.0
    """Weight of the logarithm of how lately they did: of the sum of 1 / r over those events, r = 1 being the newest."""
    trend_days: float = bounded(30.0, gt=0)
    """In the trend, an event this old counts half."""

    @property
    def weighs_repeats(self) -> bool:
        return any((self.seen, self.frequency, self.freshness))

    @property
    def in_use(self) -> bool:
        return astuple(self)[:-1] != astuple(BlendSettings())[:-1]
