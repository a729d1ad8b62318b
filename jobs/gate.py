"""The checks that a model must pass to become current."""

from collections.abc import Iterator

from tailwise.jobs.lake import Record
from tailwise.jobs.nightly_settings import GateSettings
from tailwise.jobs.study_settings import HIGHER_IS_FAIRER

Figures = dict[str, float]
"""``accuracy`` and each bias metric. Empty where the test has no case."""


def verdict(words: str, passed: bool) -> Record:
    return {"check": words, "passed": passed}


def checks(settings: GateSettings, new: Figures, current: Figures | None) -> Iterator[Record]:
    if not new:
        yield verdict("no user can be evaluated on the test part", False)
        return
    rule, fairer = settings.accuracy, 1 if settings.bias in HIGHER_IS_FAIRER else -1
    weighted = "" if rule.weighting == "none" else f" ({rule.weighting})"
    for key, name, better, threshold, slack in (
        ("accuracy", f"{rule.metric}@{rule.k}{weighted}", 1, "least_accuracy", "accuracy_loss"),
        (settings.bias, f"{settings.bias}@{rule.k}", fairer, "worst_bias", "bias_rise"),
    ):
        limits = {f"gate.{threshold}": getattr(settings, threshold)}
        if current and (share := getattr(settings, slack)) is not None:
            origin = f"gate.{slack}, from the current model's {current[key]:.5g}"
            limits[origin] = current[key] * (1 - better * share)
        for origin, limit in limits.items():
            if limit is not None:
                words = f"{name} is {new[key]:.5g}, and must be at {'least' if better > 0 else 'most'} {limit:.5g}"
                found = verdict(f"{words} ({origin})", better * new[key] >= better * limit)
                yield found | {"value": new[key], "limit": limit}
