"""What the test fold of random traffic says of a model's lists, as rows of ``metrics`` and in words."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING

from tailwise.jobs.evaluation.results import LikeRates, Likes, MetricRow
from tailwise.recmodels.evaluation.intervals import Interval, written

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.likes import LikeMeasurement


def like_rows(found: "LikeMeasurement") -> Iterator[MetricRow]:
    """Give rows of ``metrics``. For a like rate, ``users`` is the effective number of reactions behind it."""
    row = partial(MetricRow, split="test", group="all")
    for (metric, k), (total, users) in found.among_shown.items():
        if users:
            yield row(candidates="shown", weighting="none", metric=metric, k=k, value=total / users, users=int(users))
    for k, lists in found.lists.items():
        for name, rate in (("snips", lists.snips()), ("dr", lists.doubly_robust())):
            if rate and (value := rate["value"]) is not None:
                users = round(lists.effective_size)
                yield row(candidates="full", weighting=name, metric="like_rate", k=k, value=value, users=users)


def like_overview(model: "LikeMeasurement", popular: "LikeMeasurement", k: int, precision: float) -> Likes:
    """Set a model's like rates beside the bestsellers'. The test fold must have a reaction."""

    def rates(found: "LikeMeasurement") -> LikeRates:
        return LikeRates(
            snips=found.lists[k].snips(),
            dr=found.lists[k].doubly_robust(),
            effective=found.lists[k].effective_size,
            rows_needed=found.lists[k].rows_needed(precision),
            smoothed=found.smoothed[0].value,
            influence=found.smoothed[0].stored_influence(),
        )

    change, rows = model.smoothed[0].change_from(popular.smoothed[0]), model.lists[k].rows
    return Likes(k=k, rows=rows, precision=precision, model=rates(model), most_popular=rates(popular), change=change)


def without_influence(likes: Likes) -> Likes:
    """Leave out what only a comparison reads."""
    likes = deepcopy(likes)
    for rates in (likes["model"], likes["most_popular"]) if likes else ():
        del rates["influence"]
    return likes


def like_words(likes: Likes) -> Iterator[str]:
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


def _rate(estimate: Interval | None) -> str | None:
    """Write an estimate, unless it rests on too few rows for an interval."""
    if estimate is None or estimate["low"] is None:
        return None
    return f"{estimate['value']:.1%} ({estimate['low']:.1%} to {estimate['high']:.1%})"
