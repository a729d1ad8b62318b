"""The gate's checks of the lists that ship. Their model has seen every event, so no test can measure them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from tailwise.jobs.context import Context
from tailwise.jobs.lake import runs
from tailwise.jobs.lake.list_settings import ListSettings, last_listed
from tailwise.jobs.operations.gating.decision import GateCheck
from tailwise.jobs.serving.asking import given_keys
from tailwise.jobs.serving.lists import Draft, inputs_of
from tailwise.jobs.serving.policies import request_of
from tailwise.jobs.serving.results import ListCounts

if TYPE_CHECKING:
    from tailwise.jobs.evaluation.list_samples import Likeness

_LITTLE_OVERLAP, _LOW_SALES, _FEW_ITEMS = 0.25, 0.5, 0.2
_MORE_SHORT = 0.25
"""The share of the lists that may be short beyond the current release's."""


def of_rules(context: Context, listed: ListSettings, live: ListSettings | None) -> Iterator[GateCheck]:
    """Refuse to lose in silence a rule that keeps items from people."""
    named, rules = given_keys(context).get("rules", {}), listed.config.rules
    for key, off in (("available", "null"), ("visible", "{}")):
        if live and (theirs := getattr(live.config.rules, key)) and not getattr(rules, key) and key not in named:
            words = f"the current release has rules.{key} ({theirs}), and these lists do not"
            yield GateCheck(check=f"{words}; give the config, or drop it with rules.{key}={off}", passed=False)


def of_rows(context: Context, draft: Draft, live: ListSettings | None) -> Iterator[GateCheck]:
    """Check the rows themselves, for broken rules and for short lists."""
    counts, step = draft.counts, live and last_listed(context.lake, live.run_id)
    broken, short = counts.get("broken", 0), _short_share(counts)
    yield GateCheck(check=f"{broken:,} of the {counts['rows']:,} rows break a rule", passed=not broken)
    alike = step and live and live.sections == draft.settings.sections
    theirs = _short_share(cast(ListCounts, step.result)) if step and alike else None
    if short or not counts["rows"]:
        words = f"{short:.0%} of the lists are short" if counts["rows"] else "all lists are empty"
        words += "" if theirs is None else f", against {theirs:.0%} in the current release"
        yield GateCheck(check=words, passed=counts["rows"] > 0 and (theirs is None or short <= theirs + _MORE_SHORT))


def of_model(context: Context, listed: ListSettings, evaluated: str, live: ListSettings | None) -> list[GateCheck]:
    """Set the served model's lists against those of the evaluated one and of the current release's.

    All three list for the same users, with today's histories and under the same policy. A release is a standard only
    if its model has the same settings.
    """
    from tailwise.jobs.evaluation.list_samples import likeness, sample_of
    from tailwise.jobs.serving.parts import lake_users

    others = {"the evaluated model": (evaluated, False)} if listed.final or evaluated != listed.run_id else {}
    if live and live.run_id != listed.run_id:
        others["the current release"] = live.run_id, live.final
    if not others:
        return []
    context, data, policy = inputs_of(context, listed)
    with (
        context.terminal.bar("gate"),
        lake_users(context, data, listed.run_id, policy, request_of(context.config, 0)) as users,
    ):
        samples = [
            next(users.each(sample_of, *each, only=0)) for each in ((listed.run_id, listed.final), *others.values())
        ]
    models = {row["run_id"]: runs.config_of(row).model for row in runs.run_rows(context.lake)}
    return [
        judged(name, likeness(samples[0], sample), key == evaluated or models[key] == models[listed.run_id])
        for (name, (key, _)), sample in zip(others.items(), samples[1:], strict=True)
    ]


def judged(name: str, found: "Likeness", binds: bool) -> GateCheck:
    """Lists may change wholly, as news does, if their items sell. They may also narrow, but not by much."""
    words = (
        f"the lists share {found.overlap:.0%} of their places with those of {name}, hold {found.items:.2f} times as "
        f"many items, and those have sold {found.sales:.2f} times as well of late"
    )
    if binds and found.overlap < _LITTLE_OVERLAP and found.sales < _LOW_SALES:
        return GateCheck(check=f"the served model lists other things than people take: {words}", passed=False)
    if binds and found.items < _FEW_ITEMS and found.sales < 1:
        return GateCheck(check=f"the served model lists only a few items: {words}", passed=False)
    return GateCheck(check=words, passed=True)


def _short_share(counts: ListCounts) -> float:
    return counts.get("short", 0) / max(counts["users"], counts.get("short", 0), 1)
