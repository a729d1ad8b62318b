"""The form of a check, and the decision on a model's accuracy and bias."""

from collections.abc import Collection, Iterable, Iterator
from typing import NotRequired, TypedDict

from tailwise.jobs.config.analysis import HIGHER_IS_FAIRER
from tailwise.jobs.config.operations import GateSettings
from tailwise.jobs.evaluation.collapse import is_handful
from tailwise.jobs.evaluation.list_figures import difference_words
from tailwise.jobs.evaluation.results import Likes, ListFigures
from tailwise.recmodels.evaluation.intervals import Interval, significantly_above, significantly_below, written
from tailwise.recmodels.selection.select import Aim, Guard, select

_OUTDONE = 2
"""A release is stale when a new model is significantly more accurate, and by over this factor."""


class GateCheck(TypedDict):
    """One check of the gate, in words, and whether the model passed it."""

    check: str
    passed: bool
    value: NotRequired[float]
    limit: NotRequired[float]
    setting: NotRequired[str]
    """The key under ``gate`` that sets the limit."""
    against: NotRequired[str]
    """The run from whose figure the limit follows."""
    difference: NotRequired[Interval]
    measures: NotRequired[str]
    """Names what is measured where no ``setting`` does, so that a later release can find this check."""


class Rival(TypedDict):
    """An earlier release or the bestseller list, on the new run's test cases."""

    figures: ListFigures
    change: Interval
    """The new model's accuracy less this one's."""
    over_popular: Interval
    """This one's accuracy less the bestseller list's."""


def decision(
    settings: GateSettings,
    new: ListFigures,
    popular: Rival | None,
    releases: dict[str, Rival],
    alike: Iterable[Collection[str]] | None = None,
) -> list[GateCheck]:
    """Run all checks, against the most accurate of the releases that is neither broken nor stale.

    Releases that are ``alike`` differ by luck, so only the middle one of each such group can be that baseline.
    """
    if not new or popular is None:
        return [GateCheck(check="no user can be evaluated on the test part", passed=False)]
    unfit = {run_id: why for run_id, release in releases.items() if (why := _why_no_baseline(settings, new, release))}
    accuracy = {key: release["figures"]["accuracy"] for key, release in releases.items() if key not in unfit}
    groups = ([key for key in accuracy if key in own] for own in alike or ([key] for key in accuracy))
    typical = [sorted(own, key=accuracy.__getitem__)[(len(own) - 1) // 2] for own in groups if own]
    best = select((key for key in accuracy if key in typical), Aim(accuracy.__getitem__))
    checks = list(_against_limits(settings, new, releases, best))
    if settings.popular_loss is not None:
        checks.append(_loss_check(settings, "popular_loss", new, popular, "the bestseller list"))
        differs = new["accuracy"] != popular["figures"]["accuracy"]
        if is_handful(new, settings.accuracy.k) and differs and not significantly_above(popular["change"]):
            words = f"all lists hold only {new['items']:,} of {new['catalogue']:,} items, and are not clearly more"
            words += " accurate than the bestseller list (gate.popular_loss)"
            checks.append(GateCheck(check=words, passed=False, setting="popular_loss"))
    return checks + [no_baseline(run_id, why) for run_id, why in unfit.items()]


def passed(checks: list[GateCheck]) -> bool:
    return all(check["passed"] for check in checks)


def less_overruled(checks: list[GateCheck], earlier: list[GateCheck]) -> list[GateCheck]:
    """Let the checks pass that the same model failed ``earlier``, when it was published by force. Others still hold."""

    def kind(check: GateCheck) -> str:
        return check.get("setting") or check.get("measures") or check["check"]

    overruled = {kind(check) for check in earlier if not check["passed"]}
    return [
        check | {"check": f"{check['check']}; that was overruled when this model was published", "passed": True}
        if not check["passed"] and kind(check) in overruled
        else check
        for check in checks
    ]


def no_baseline(run_id: str, why: str) -> GateCheck:
    """Note that a release was passed over."""
    return GateCheck(check=f"run {run_id} is no baseline: {why}", passed=True)


def liked(likes: Likes) -> GateCheck:
    """Check that random traffic does not show the lists to be liked less than the bestsellers."""
    change = likes["change"]
    words = f"the smoothed like rate differs from the bestseller list's by {written(change)}"
    note = "as random traffic judges the knob, accuracy is taken at a knob of 0"
    return GateCheck(
        check=f"{words}; {note}", passed=not significantly_below(change), difference=change, measures="likes"
    )


def _against_limits(
    settings: GateSettings, new: ListFigures, releases: dict[str, Rival], best: str | None
) -> Iterator[GateCheck]:
    """Check accuracy and then bias. Bias describes all lists together and has no interval, so its limits are exact."""
    if settings.least_accuracy is not None:
        yield _limit_check(_accuracy_name(settings), new["accuracy"], settings.least_accuracy, "least_accuracy")
    if best and settings.accuracy_loss is not None:
        yield _loss_check(settings, "accuracy_loss", new, releases[best], "the best release") | {"against": best}
    name, value = f"{settings.bias}@{settings.accuracy.k}", new[settings.bias]
    at_least = settings.bias in HIGHER_IS_FAIRER
    if settings.worst_bias is not None:
        yield _limit_check(name, value, settings.worst_bias, "worst_bias", at_least=at_least)
    if best and settings.bias_rise is not None:
        theirs = releases[best]["figures"][settings.bias]
        limit = theirs * (1 - settings.bias_rise if at_least else 1 + settings.bias_rise)
        origin = f", from the best release's {theirs:.5g}"
        yield _limit_check(name, value, limit, "bias_rise", origin, at_least) | {"against": best}


def _limit_check(
    name: str, value: float, limit: float, setting: str, origin: str = "", at_least: bool = True
) -> GateCheck:
    words = (
        f"{name} is {value:.5g}, and must be at {'least' if at_least else 'most'} {limit:.5g} (gate.{setting}{origin})"
    )
    holds = value >= limit if at_least else value <= limit
    return GateCheck(check=words, passed=holds, value=value, limit=limit, setting=setting)


def _loss_check(settings: GateSettings, setting: str, new: ListFigures, rival: Rival, whose: str) -> GateCheck:
    """Guard accuracy against a rival's. A loss past the limit fails only if it is significant."""
    theirs, change = rival["figures"]["accuracy"], rival["change"]
    guard = Guard[float](float, theirs, getattr(settings, setting), lifted=lambda _: not significantly_below(change))
    check = _limit_check(
        _accuracy_name(settings), new["accuracy"], guard.floor, setting, f", from {whose}'s {theirs:.5g}"
    )
    holds = bool(guard.allowed([new["accuracy"]]))
    noise = ", which may be noise" if holds and not check["passed"] else ""
    words = f"{check['check']}; the difference is {difference_words(change)}{noise}"
    return check | {"check": words, "passed": holds, "difference": change}


def _why_no_baseline(settings: GateSettings, new: ListFigures, release: Rival) -> str | None:
    if not release["figures"]:
        return "it lists none of today's items"
    accuracy = release["figures"]["accuracy"]
    if (
        settings.popular_loss is not None
        and significantly_below(release["over_popular"])
        and new["accuracy"] > accuracy
    ):
        return f"at {accuracy:.5g}, it is less accurate than the bestseller list"
    if significantly_above(release["change"]) and new["accuracy"] > _OUTDONE * accuracy:
        return f"at {accuracy:.5g}, it has less than half of the new model's accuracy"
    return None


def _accuracy_name(settings: GateSettings) -> str:
    rule = settings.accuracy
    return f"{rule.metric}@{rule.k}" + ("" if rule.weighting == "none" else f" ({rule.weighting})")
