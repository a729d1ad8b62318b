"""The figures of a model's top lists, and how sure its difference from another model's is."""

from typing import TYPE_CHECKING, cast

import numpy as np

from tailwise.jobs.evaluation.results import EvaluateResult, Headline, ListFigures
from tailwise.recmodels.evaluation.intervals import Interval, significantly_above, significantly_below
from tailwise.recmodels.settings.evaluation import MetricWeighting

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.measure import Measurement


def list_figures(found: "Measurement", weighting: MetricWeighting = "none") -> ListFigures:
    """Give the figures of a measurement at one knob."""
    (exposure,), catalogue = found.exposure, found.held_out.known_items
    sizes = {"items": int(np.count_nonzero(exposure)), "catalogue": catalogue, "slots": int(exposure.sum())}
    bias = found.held_out.bias(exposure)
    return cast(ListFigures, {"accuracy": found.accuracy[weighting][0].value} | sizes | bias if bias else {})


def difference(before: "Measurement", after: "Measurement", weighting: MetricWeighting = "none") -> Interval:
    """Give the change in accuracy between two models' lists for the same users."""
    return (after.accuracy[weighting][0] - before.accuracy[weighting][0]).interval()


def difference_words(change: Interval) -> str:
    ends = (
        "too few users for an interval" if change["low"] is None else f"{change['low']:+.4f} to {change['high']:+.4f}"
    )
    return f"{change['value']:+.4f} ({ends})"


def against_bestsellers(evaluation: EvaluateResult) -> list[str]:
    """Say in a sentence how an evaluated run stands to the bestseller list on test, if that was measured."""
    test = evaluation["headline"].get("test")
    if not test or not test["model"]:
        return []
    return [
        f"Against the bestseller list, NDCG@{test['k']} differs by {difference_words(test['difference'])}, "
        f"and the lists hold {test['model']['items']:,} items to its {test['most_popular']['items']:,}."
    ]


def job_words(test: Headline) -> list[str]:
    """Say how a model does at discoveries and at repeats, each beside its simplest rival."""
    words = {"discoveries": ("items new to the user", "what sells now"), "repeats": ("repeats", "their own history")}
    return [
        f"  on {words[job][0]} alone, NDCG@10 is {own['model']:.4f} against {own['rival']:.4f} for {words[job][1]}, "
        f"a difference of {difference_words(own['difference'])}"
        for job, own in test.get("jobs", {}).items()
    ]


def headline_words(test: Headline, users: int) -> str:
    """Say how accurate and how spread a model's test lists are, beside the bestseller list."""
    model, popular, change = test["model"], test["most_popular"], test["difference"]
    standing = (
        "more accurate than"
        if significantly_above(change)
        else "less accurate than"
        if significantly_below(change)
        else "about as accurate as"
    )
    return (
        f"On {users:,} test users, the lists are {standing} the bestsellers: NDCG@{test['k']} is "
        f"{model['accuracy']:.4f} against {popular['accuracy']:.4f}. They hold {model['items']:,} of the "
        f"{model['catalogue']:,} items, and the bestseller lists {popular['items']:,}."
    )
