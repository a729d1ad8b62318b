"""What the test set says of a chosen setting against the base."""

from collections.abc import Sequence
from dataclasses import dataclass

from tailwise.jobs.analysis.comparison.results import FigureOnTest
from tailwise.recmodels.evaluation.intervals import Estimate, Interval, seeds_p


@dataclass(frozen=True)
class Evidence:
    """One run's figures on test, named as in a point."""

    run_id: str
    figures: dict[str, Estimate]
    top_list: Interval | None = None
    """Under random traffic, the doubly robust like rate of its lists."""


def against(seeds: Sequence[Evidence], base: Sequence[Evidence]) -> dict[str, FigureOnTest]:
    """Give each figure's mean over seeds, its relative change from the base's, and the t-test's p."""
    found = {}
    for name in seeds[0].figures:
        if all(name in run.figures for run in (*seeds, *base)):
            own, theirs = ([run.figures[name] for run in runs] for runs in (seeds, base))
            mean, values = Estimate.mean(own), [each.value for each in own]
            change, p = mean.change_from(Estimate.mean(theirs)), seeds_p([each.value for each in theirs], values)
            found[name] = FigureOnTest(mean=mean.value, by_seed=values, change=change, p=p)
    if "likes" in found:
        found["likes"]["top_list"] = seeds[0].top_list
    return found
