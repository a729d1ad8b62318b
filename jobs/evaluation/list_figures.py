"""The figures of a model's top lists, and how sure its difference from another model's is."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tailwise.jobs.evaluation.intervals import Bootstrap, Interval
from tailwise.jobs.lake import Record
from tailwise.jobs.lake.run_data import RunData
from tailwise.recmodels.data.groups import popularity_groups
from tailwise.recmodels.evaluation.bias import exposure_metrics

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.list_tally import ListTally


def list_figures(run: RunData, lists: "ListTally") -> dict[str, float]:
    """Give ``accuracy``, the distinct ``items`` in all lists' ``slots``, and the bias. Empty if nothing is listed."""
    counts, rules = run.known_items()["count"].to_numpy().astype(float), run.config.evaluate
    groups = popularity_groups(counts, rules.head_share, rules.tail_share)
    bias = exposure_metrics(lists.exposure[: len(counts)], counts, groups)
    sizes = {
        "items": int(np.count_nonzero(lists.exposure)),
        "catalogue": len(counts),
        "slots": int(lists.exposure.sum()),
    }
    return {"accuracy": lists.accuracy} | sizes | bias if bias else {}


def difference(before: "ListTally", after: "ListTally") -> Interval:
    """Give the change in accuracy between two models' lists for the same users."""
    used = before.weights > 0
    changes, weights = (after.hits - before.hits)[used], before.weights[used]
    return Bootstrap(len(weights)).interval(np.divide, changes, weights)


def significantly_below(change: Interval) -> bool:
    return change["high"] is not None and change["high"] < 0


def significantly_above(change: Interval) -> bool:
    return change["low"] is not None and change["low"] > 0


def difference_words(change: Interval) -> str:
    ends = (
        "too few users for an interval" if change["low"] is None else f"{change['low']:+.4f} to {change['high']:+.4f}"
    )
    return f"{change['value']:+.4f} ({ends})"


def against_bestsellers(evaluation: Mapping[str, Any]) -> list[str]:
    """Say in a sentence how an evaluated run stands to the bestseller list on test, if that was measured."""
    test = evaluation.get("headline", {}).get("test")
    if not test or not test["model"]:
        return []
    return [
        f"Against the bestseller list, NDCG@{test['k']} differs by {difference_words(test['difference'])}, "
        f"and the lists hold {test['model']['items']:,} items to its {test['most_popular']['items']:,}."
    ]


def headline_words(test: Record, users: int) -> str:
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
