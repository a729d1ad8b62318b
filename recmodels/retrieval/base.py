"""What each source of the two-stage model offers, and what it is told of a block of users."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

from torch import Tensor, nn

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.retrieval.past import Past
from tailwise.recmodels.sources.base import Excluded
from tailwise.recmodels.sources.history import History

RECENT = 300
"""A user's taste is read from so many of their newest events."""


@dataclass(frozen=True)
class Visit:
    """A block of users who are to be scored."""

    users: Tensor
    histories: Ragged
    """In an exported graph, one user's items as a tensor."""
    events: History
    ages: Tensor
    """How long before its user's newest event each of the ``events`` was, in live spans."""
    idle: Tensor
    """(users,) how long ago that newest one was."""
    recent: History
    """The ``RECENT`` events, and perhaps others."""
    weights: Tensor
    """Of ``recent``: an item's worth at the user's newest event with it, and 0 at all other events."""


class Evidence(ABC):
    """What one source knows of a block of users."""

    @abstractmethod
    def nominees(self, excluded: Excluded, n: int) -> Ragged:
        """Name some dozens of each user's best items, and at least ``n`` if the source has so many."""

    @abstractmethod
    def features(self, rows: Tensor, items: Tensor) -> Tensor:
        """Describe any pairs of a user and an item to the ranker, as (pairs, width) values on a log-like scale."""


class CandidateSource(nn.Module, ABC):
    """One source of the two-stage model. It stores nothing about single users."""

    prior: ClassVar[tuple[float, ...]]
    """For each of its features, the linear weight that stands until labels say otherwise."""

    def __init__(self, popularity: Popularity) -> None:
        super().__init__()
        self.size = len(popularity.count)

    @abstractmethod
    def fit(self, past: Past) -> None:
        """Learn from the events before a cut."""

    @abstractmethod
    def take_over(self, earlier: Self, items: Ints, past: Past) -> None:
        """Keep what is costly to learn from a fit to a little less of the past. ``items`` are in its numbers, or -1."""

    @abstractmethod
    def evidence(self, visit: Visit) -> Evidence:
        """Look at a block of users."""
