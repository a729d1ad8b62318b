"""The checks that a model must pass to become current."""

from collections.abc import Iterator
from dataclasses import dataclass

from tailwise.jobs.config.analysis import HIGHER_IS_FAIRER
from tailwise.jobs.config.operations import GateSettings
from tailwise.jobs.evaluation.collapse import is_handful
from tailwise.jobs.evaluation.intervals import Interval, written
from tailwise.jobs.evaluation.list_figures import difference_words, significantly_above, significantly_below
from tailwise.jobs.lake import Record

Figures = dict[str, float]
"""``accuracy`` and each bias metric. Empty where the test has no case."""
_OUTDONE = 2
"""A release is stale when a new model is surely this many times as accurate."""


@dataclass(frozen=True)
class Rival:
    """An earlier release or the bestseller list, on the new run's test cases."""

    figures: Figures
    change: Interval
    """The new model's accuracy less this one's."""
    over_popular: Interval
    """This one's accuracy less the bestseller list's."""


def verdict(words: str, passed: bool) -> Record:
    return {"check": words, "passed": passed}


def checks(settings: GateSettings, new: Figures, current: Figures | None) -> Iterator[Record]:
    """The thresholds, and the limits that follow from a release's figures, taken as exact."""
    if not new:
        yield verdict("no user can be evaluated on the test part", False)
        return
    fairer = 1 if settings.bias in HIGHER_IS_FAIRER else -1
    for key, name, better, threshold, slack in (
        ("accuracy", _accuracy_name(settings), 1, "least_accuracy", "accuracy_loss"),
        (settings.bias, f"{settings.bias}@{settings.accuracy.k}", fairer, "worst_bias", "bias_rise"),
    ):
        limits = [(threshold, "", getattr(settings, threshold))]
        if current and (share := getattr(settings, slack)) is not None:
            limits.append((slack, f", from the best release's {current[key]:.5g}", current[key] * (1 - better * share)))
        for setting, origin, limit in limits:
            if limit is not None:
                words = f"{name} is {new[key]:.5g}, and must be at {'least' if better > 0 else 'most'} {limit:.5g}"
                found = verdict(f"{words} (gate.{setting}{origin})", better * new[key] >= better * limit)
                yield found | {"value": new[key], "limit": limit, "setting": setting}


def decision(settings: GateSettings, new: Figures, popular: Rival | None, releases: dict[str, Rival]) -> list[Record]:
    """Run all checks, against the most accurate of the releases that is neither broken nor stale."""
    if not new or popular is None:
        return list(checks(settings, {}, None))
    unfit = {run_id: why for run_id, release in releases.items() if (why := _why_no_baseline(settings, new, release))}
    best = max(
        (key for key in releases if key not in unfit), key=lambda key: releases[key].figures["accuracy"], default=None
    )
    found = list(checks(settings, new, releases[best].figures if best else None))
    for check in found:
        if best and check["setting"] in ("accuracy_loss", "bias_rise"):
            check["against"] = best
        if best and check["setting"] == "accuracy_loss":
            check |= _unless_noise(check, releases[best].change)
    if settings.popular_loss is not None:
        found += _against_popular(settings, new, popular)
    return found + [verdict(f"run {run_id} is no baseline: {why}", True) for run_id, why in unfit.items()]


def liked(likes: Record) -> Record:
    """Check that random traffic does not show the lists to be liked less than the bestsellers."""
    words = f"the smoothed like rate differs from the bestseller list's by {written(likes['change'])}"
    note = "as random traffic judges the knob, accuracy is taken at a knob of 0"
    return verdict(f"{words}; {note}", not significantly_below(likes["change"])) | {"difference": likes["change"]}


def _against_popular(settings: GateSettings, new: Figures, popular: Rival) -> Iterator[Record]:
    theirs = popular.figures["accuracy"]
    limit = theirs * (1 - (settings.popular_loss or 0))
    words = f"{_accuracy_name(settings)} is {new['accuracy']:.5g}, and must be at least {limit:.5g}"
    check = verdict(f"{words} (gate.popular_loss, from the bestseller list's {theirs:.5g})", new["accuracy"] >= limit)
    check |= {"value": new["accuracy"], "limit": limit, "setting": "popular_loss"}
    yield check | _unless_noise(check, popular.change)
    if is_handful(new, settings.accuracy.k) and new["accuracy"] != theirs and not significantly_above(popular.change):
        yield verdict(
            f"all lists hold only {new['items']:,} of {new['catalogue']:,} items, and are not clearly more accurate "
            "than the bestseller list (gate.popular_loss)",
            False,
        )


def _unless_noise(check: Record, change: Interval) -> Record:
    """A loss past its limit fails only if its interval lies below zero."""
    noise = not check["passed"] and not significantly_below(change)
    words = f"{check['check']}; the difference is {difference_words(change)}" + (
        ", which may be noise" if noise else ""
    )
    return verdict(words, check["passed"] or noise) | {"difference": change}


def _why_no_baseline(settings: GateSettings, new: Figures, release: Rival) -> str | None:
    if not release.figures:
        return "it lists none of today's items"
    accuracy = release.figures["accuracy"]
    if settings.popular_loss is not None and significantly_below(release.over_popular) and new["accuracy"] > accuracy:
        return f"at {accuracy:.5g}, it is less accurate than the bestseller list"
    if significantly_above(release.change) and new["accuracy"] > _OUTDONE * accuracy:
        return f"at {accuracy:.5g}, it has less than half of the new model's accuracy"
    return None


def _accuracy_name(settings: GateSettings) -> str:
    rule = settings.accuracy
    return f"{rule.metric}@{rule.k}" + ("" if rule.weighting == "none" else f" ({rule.weighting})")
