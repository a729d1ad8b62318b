"""Choosing among options: the best by an aim, of those that a guard on plain accuracy allows.

An aim alone is won too cheaply. A weighted metric, for one, is won by listing rare items blindly.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tailwise.recmodels.evaluation.intervals import Estimate

T = TypeVar("T")

LEAST_COVERAGE = 0.5
"""Lists that hold under this share of the items that the undebiased ones do are narrow, however well they are liked."""


@dataclass(frozen=True)
class Aim(Generic[T]):
    """What a choice maximises."""

    figure: Callable[[T], Estimate | float]
    tie_break: Callable[[T], float] | None = None
    """The top figure is partly luck, so this decides among the options that are level with it."""
    errors: float = 1.0
    """An option is level with the best within so many standard errors of their difference."""


@dataclass(frozen=True)
class Guard(Generic[T]):
    """A limit on how much accuracy an option may lose against a base."""

    accuracy: Callable[[T], Estimate | float]
    base: Estimate | float
    loss: float = 0.0
    """The share of the base's accuracy that may be given up."""
    errors: float = 0.0
    """Standard errors of an option's change from the base that count against it, so that luck lets none through."""
    least: float = 0.0
    """A floor that holds whatever the base, such as that of an earlier epoch."""
    along_knob: bool = False
    """Whether the options come in order of strength. What lies past a failure could then pass only by luck."""
    lifted: Callable[[T], bool] = lambda _: False
    """Whether better evidence, such as significantly more likes, frees an option from the floor."""
    requires: Callable[[T], bool] = lambda _: True
    """A further condition, which nothing lifts."""

    @property
    def floor(self) -> float:
        return max((1 - self.loss) * _estimate(self.base).value, self.least)

    def holds(self, option: T) -> bool:
        """Whether an option's own accuracy reaches the floor."""
        own = _estimate(self.accuracy(option))
        doubt = self.errors * (own - _estimate(self.base)).error if self.errors else 0.0
        return own.value - doubt >= self.floor

    def allowed(self, options: Iterable[T]) -> list[T]:
        """Give the options that may be chosen, in their order."""
        found, holds = [], True
        for option in options:
            holds = (holds or not self.along_knob) and self.holds(option)
            if (holds or self.lifted(option)) and self.requires(option):
                found.append(option)
        return found


def select(options: Iterable[T], aim: Aim[T], guard: Guard[T] | None = None) -> T | None:
    """Choose the best option that the guard allows, and of equals the first. None if it allows none."""
    allowed = [(option, _estimate(aim.figure(option))) for option in (guard.allowed(options) if guard else options)]
    if not allowed:
        return None
    best, top = max(allowed, key=lambda pair: pair[1].value)
    if (tie_break := aim.tie_break) is None:
        return best
    level = [(option, own) for option, own in allowed if not top.exceeds(own, aim.errors)]
    return max(level, key=lambda pair: (tie_break(pair[0]), pair[1].value))[0]


def _estimate(figure: Estimate | float) -> Estimate:
    return figure if isinstance(figure, Estimate) else Estimate(figure)
