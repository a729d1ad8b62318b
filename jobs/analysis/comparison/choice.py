"""The two rules of a comparison, each as an aim and a guard. They see validation figures only."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tailwise.jobs.analysis.comparison.sweeps import Setting
from tailwise.jobs.config.analysis import HIGHER_IS_FAIRER, CompareSettings
from tailwise.recmodels.data.query import JOBS
from tailwise.recmodels.selection.select import Aim, Guard, select

_TRIFLE = 0.01
"""A gain of less than this share is none, however significant: a knob of 0 differs from the base by rounding alone."""


@dataclass(frozen=True)
class Rule(ABC):
    """Tells which settings qualify to replace the base, and which of them wins."""

    settings: CompareSettings
    base: Setting

    @property
    @abstractmethod
    def aim(self) -> Aim[Setting]:
        """What the winner is best at."""

    @property
    @abstractmethod
    def guard(self) -> Guard[Setting]:
        """What a setting must do to qualify."""

    @abstractmethod
    def _nearest_miss(self, options: Sequence[Setting]) -> Setting | None:
        """Find the setting that shows what a gain would cost."""

    def accuracy(self, setting: Setting) -> float:
        """Give the accuracy that the rule protects."""
        return setting.value(self.settings.protected)

    def qualifies(self, setting: Setting) -> bool:
        return bool(self.guard.allowed([setting]))

    def best(self, options: Sequence[Setting]) -> Setting:
        """Choose among those that qualify. Failing that, give the nearest miss, or else the most accurate."""
        best = select(options, self.aim, self.guard) or self._nearest_miss(options)
        return best or select(options, Aim(self.accuracy)) or self.base

    def _jobs_within(self, loss: float, setting: Setting) -> bool:
        """Whether neither discoveries nor repeats lose more than this share, where lists hold both."""
        jobs = (job for job in JOBS if job in setting.figures and job in self.base.figures)
        return all(Guard(setting.value, self.base.value(job), loss).holds(job) for job in jobs)

    def _first_seed_within(self, loss: float, setting: Setting) -> bool:
        """Whether the first seed, whose model ships, loses no more than this share against the base's."""
        return Guard[Setting](lambda each: each.first_seed, self.base.first_seed, loss).holds(setting)


class BudgetRule(Rule):
    """Chooses the least biased setting within an accuracy budget."""

    @property
    def aim(self) -> Aim[Setting]:
        return Aim(self._gain, tie_break=self.accuracy)

    @property
    def guard(self) -> Guard[Setting]:
        budget = self.settings.budget
        return Guard(
            self.accuracy,
            self.accuracy(self.base),
            budget,
            requires=lambda each: (
                self._fairer(each) and self._first_seed_within(budget, each) and self._jobs_within(budget, each)
            ),
        )

    def _nearest_miss(self, options: Sequence[Setting]) -> Setting | None:
        return select(filter(self._fairer, options), Aim(self.accuracy))

    def _gain(self, setting: Setting) -> float:
        """Give how much less biased it is than the base, in the metric's own units."""
        change = setting.value(self.settings.bias) - self.base.value(self.settings.bias)
        return change if self.settings.bias in HIGHER_IS_FAIRER else -change

    def _fairer(self, setting: Setting) -> bool:
        gain = self._gain(setting)
        return gain > 0 and gain >= self.settings.least_gain * self.base.value(self.settings.bias)


class LikesRule(Rule):
    """Chooses the setting that people like best under random traffic, or else by ``liked_by``. Accuracy guards."""

    @property
    def objective(self) -> str:
        """The figure that stands for likes."""
        return "likes" if "likes" in self.base.figures else self.settings.liked_by

    @property
    def aim(self) -> Aim[Setting]:
        return Aim(lambda each: each.figures[self.objective], tie_break=lambda each: each.value(self.settings.liked_by))

    @property
    def guard(self) -> Guard[Setting]:
        return replace(
            self._floor,
            lifted=self._lifted,
            requires=lambda each: self._lifted(each) or (self.guarded(each) and self._better(each)),
        )

    def guarded(self, setting: Setting) -> bool:
        """Whether plain accuracy, less one standard error of its change, keeps to ``compare.guard``."""
        loss = self.settings.guard
        return (
            self._floor.holds(setting) and self._first_seed_within(loss, setting) and self._jobs_within(loss, setting)
        )

    @property
    def _floor(self) -> Guard[Setting]:
        return Guard(lambda each: each.figures["none"], self.base.figures["none"], self.settings.guard, errors=1)

    def _nearest_miss(self, options: Sequence[Setting]) -> Setting | None:
        return select(filter(self.guarded, options), Aim(self.aim.figure))

    def _lifted(self, setting: Setting) -> bool:
        by_traffic = self.objective == "likes" and self.settings.traffic_lifts_guard
        return by_traffic and self._significantly_better(setting, "likes")

    def _better(self, setting: Setting) -> bool:
        """Whether it is significantly better. Where random traffic leans its way but cannot tell, the log may."""
        leans = setting.value(self.objective) > self.base.value(self.objective)
        return leans and any(self._significantly_better(setting, by) for by in (self.objective, self.settings.liked_by))

    def _significantly_better(self, setting: Setting, name: str) -> bool:
        own, base = setting.figures[name], self.base.figures[name]
        return own.exceeds(base) and own.value - base.value > _TRIFLE * base.value


def rule_of(settings: CompareSettings, base: Setting) -> Rule:
    """Give the rule that ``compare.rule`` names."""
    return LikesRule(settings, base) if settings.rule == "likes" else BudgetRule(settings, base)
