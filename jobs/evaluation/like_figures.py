"""What the test fold of random traffic says of a model's lists, as rows of ``metrics`` and in words."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tailwise.jobs.evaluation.intervals import Interval, written
from tailwise.jobs.lake import Record
from tailwise.recmodels.evaluation.rates import SURE

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.likes import LikeTally


def like_rows(tally: "LikeTally") -> Iterator[Record]:
    """Give rows of ``metrics``. For a like rate, ``users`` is the effective number of reactions behind it."""
    about = {"split": "test", "group": "all"}
    for (metric, k), (total, users) in tally.among_shown.items():
        if users:
            named = {"candidates": "shown", "weighting": "none", "metric": metric, "k": k}
            yield about | named | {"value": total / users, "users": int(users)}
    for k, lists in tally.lists.items():
        for weighting, estimate in (("snips", lists.snips()), ("dr", lists.doubly_robust())):
            if estimate:
                named = {"candidates": "full", "weighting": weighting, "metric": "like_rate", "k": k}
                yield about | named | {"value": estimate["value"], "users": round(lists.effective_size)}


def like_overview(tallies: Mapping[str, "LikeTally"], k: int, precision: float) -> Record:
    """Give the estimates for the ``model`` and for ``most_popular``. Empty if the test fold has no reaction."""
    found: Record = {}
    for name, tally in tallies.items():
        if lists := tally.lists.get(k):
            found |= {"k": k, "rows": lists.rows, "precision": precision}
            found[name] = {
                "snips": lists.snips(),
                "dr": lists.doubly_robust(),
                "effective": lists.effective_size,
                "rows_needed": lists.rows_needed(precision),
                "smoothed": float(tally.smoothed.values[0]),
                "influence": tally.smoothed.influence[0].tolist(),
            }
    return found and found | {"change": smoothed_change([found["most_popular"]], [found["model"]])}


def smoothed_change(before: list[Record], after: list[Record]) -> Interval:
    """Give the relative change in the smoothed like rate, between the means of two models' seeds.

    The interval is that of the ratio's logarithm. A rate that few likes put too low has too small an error of its own.
    """
    (base, base_influence), (own, influence) = (
        [np.mean([each[key] for each in seeds], axis=0) for key in ("smoothed", "influence")]
        for seeds in (before, after)
    )
    if base <= 0:
        return dict.fromkeys(("value", "low", "high"))
    if own <= 0:
        return {"value": -1.0, "low": None, "high": None}
    ratio, reach = float(own / base), float(np.exp(SURE * np.linalg.norm(influence / own - base_influence / base)))
    return {"value": ratio - 1, "low": ratio / reach - 1, "high": ratio * reach - 1}


def without_influence(likes: Record) -> Record:
    """Leave out what only a comparison reads."""
    return {
        key: {name: each for name, each in value.items() if name != "influence"} if isinstance(value, dict) else value
        for key, value in likes.items()
    }


def like_words(likes: Mapping[str, Any]) -> Iterator[str]:
    """Say how often people like the lists, how sure that is, and what would make it surer."""
    model, k = likes["model"], likes["k"]
    if not (own := _rate(model["dr"])):
        yield f"Too few of {likes['rows']:,} test reactions to random traffic are to a top {k} to give its like rate."
    else:
        popular = _rate(likes["most_popular"]["dr"])
        beside = f", and {popular} of the bestsellers" if popular else ""
        yield f"By {likes['rows']:,} test reactions to random traffic, people like {own} of the top {k}{beside}."
        yield (
            f"  That is doubly robust; self-normalised IPS gives {_rate(model['snips'])}. "
            f"Both rest on an effective {model['effective']:,.0f} reactions."
        )
    yield f"  Against the bestsellers, the smoothed like rate differs by {written(likes['change'])}."
    if (needed := model["rows_needed"]) and needed > likes["rows"]:
        yield f"  To know the rate within {likes['precision']:.0%} of itself, test needs about {needed:,} reactions."


def _rate(estimate: Mapping[str, Any] | None) -> str | None:
    """Write an estimate, unless it rests on too few rows for an interval."""
    if estimate is None or estimate["low"] is None:
        return None
    return f"{estimate['value']:.1%} ({estimate['low']:.1%} to {estimate['high']:.1%})"
