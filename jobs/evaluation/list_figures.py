"""The figures of a model's top lists, and how sure its difference from another model's is."""

from typing import TYPE_CHECKING, cast

import numpy as np

from tailwise.jobs.evaluation.results import EvaluateResult, Headline, ListFigures, Unspread
from tailwise.recmodels.evaluation.hits import hit_metrics
from tailwise.recmodels.evaluation.intervals import (
    Estimate,
    Interval,
    significantly_above,
    significantly_below,
    written,
)
from tailwise.recmodels.settings.evaluation import MetricWeighting

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.measure import Measurement

_LISTS = 1000
"""Value is given for so many lists."""


def list_figures(found: "Measurement", weighting: MetricWeighting = "none") -> ListFigures:
    """Give the figures of a measurement at one knob."""
    (exposure,), catalogue = found.exposure, found.held_out.known_items
    sizes = {"items": int(np.count_nonzero(exposure)), "catalogue": catalogue, "slots": int(exposure.sum())}
    bias = found.held_out.bias(exposure)
    if not bias:
        return ListFigures()
    figures = cast(ListFigures, {"accuracy": found.accuracy[weighting][0].value} | sizes | bias)
    hits = hit_metrics(found.hits.counts[0], found.held_out.groups)
    figures |= ListFigures(
        hits=int(found.hits.counts.sum()),
        items_hit=int(hits["items_hit"]),
        hits_outside_head=int(hits["hits_outside_head"]),
        hit_gini=hits["hit_gini"],
    )
    if found.value:
        figures["value"] = found.value[0].times(_LISTS).interval()
    return figures


def unspread_figures(unspread: "Measurement", shipped: "Measurement") -> Unspread:
    """Set the lists that ship against the same model's with no spreading."""

    def estimates(found: "Measurement") -> dict[str, Estimate]:
        own = found.estimates() | {"accuracy": found.accuracy["none"][0]}
        return own | ({"value": found.value[0]} if found.value else {})

    before, after = estimates(unspread), estimates(shipped)
    names = [name for name in ("accuracy", "items_hit", "discoveries", "repeats", "value") if name in before]
    return Unspread(
        lists=list_figures(unspread), changes={name: after[name].change_from(before[name]) for name in names}
    )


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


def hit_words(test: Headline) -> list[str]:
    """Say how many items the test lists sell, what spreading did to that and cost, and what the hits are worth."""
    model, popular = test["model"], test["most_popular"]
    if "items_hit" not in model:
        return []
    said = [
        f"  {model['items_hit']:,} items got a hit, and {popular.get('items_hit', 0):,} in the bestseller lists; "
        f"{model['hits_outside_head']:,} of the {model['hits']:,} hits are outside the head; Gini is "
        f"{model['gini']:.3f} of the slots and {model['hit_gini']:.3f} of the hits"
    ]
    if unspread := test.get("unspread"):
        changes = unspread["changes"]
        said.append(
            f"  spreading changed the items hit by {written(changes['items_hit'])}, "
            f"and NDCG@{test['k']} by {written(changes['accuracy'])}"
        )
    if "value" in model and "value" in popular:
        said.append(
            f"  the hits of {_LISTS:,} lists are worth {value_words(model['value'])}, and the bestsellers' "
            f"{value_words(popular['value'])}; these are offline estimates"
        )
    return said


def value_words(value: Interval) -> str:
    ends = "" if value["low"] is None else f" ({value['low']:,.0f} to {value['high']:,.0f})"
    return f"{value['value']:,.0f}{ends}"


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
