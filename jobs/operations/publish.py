"""Releases: a run and its lists become current if the gate lets them, and a rollback undoes that."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import NotRequired, TypedDict, TypeVar, cast

from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.shipping import Shipping
from tailwise.jobs.lake import LakeStore, runs
from tailwise.jobs.lake.announcement import announce
from tailwise.jobs.lake.arms import CHALLENGER, CURRENT
from tailwise.jobs.lake.list_settings import ListSettings, written_settings
from tailwise.jobs.lake.releases import (
    Release,
    ReleaseRow,
    decide,
    end_test,
    go_back_to,
    live_run,
    newest,
    previous_release,
    released,
    released_settings,
    releases,
    settings_of,
    standing,
    store_settings,
)
from tailwise.jobs.operations.gating import lists, night
from tailwise.jobs.operations.gating.accuracy import of_accuracy
from tailwise.jobs.operations.gating.decision import GateCheck, less_overruled, passed
from tailwise.jobs.operations.nights import check_prometheus, record_night
from tailwise.jobs.serving.asking import by_changes, by_config
from tailwise.jobs.serving.lists import Draft, draft_of, install, known_ids
from tailwise.jobs.serving.live import refresh
from tailwise.jobs.training import lookup
from tailwise.jobs.training.refit import served
from tailwise.jobs.training.resolving import resolve_config
from tailwise.pipelines.errors import InputError

T = TypeVar("T")


class PublishResult(Release):
    """The gate's decision on a run, whose status is ``current``, ``challenger`` or ``refused``; or ``tested``."""

    checks: list[GateCheck]
    current: str | None
    """The run that is current now."""
    share: NotRequired[float]
    """Of the users, for a challenger."""


class RollbackResult(TypedDict):
    """The release that is current again, and the run of the one that it replaces."""

    release: int
    run_id: str
    withdrawn: str


def publish(context: Context, run_id: str | None = None, force: bool = False) -> PublishResult:
    """Make a run current if it passes the gate. Lists that it has keep the settings that the command does not name."""
    if not context.config.gate.share:
        return _ended(context.lake)
    context = resolve_config(context, run_id)
    live = released(context.lake, run_id := served(context, run_id))
    earlier = live[1] if live else written_settings(context.lake, run_id)
    return release(context, by_changes(context, earlier) if earlier else by_config(context, run_id), force)


def release(context: Context, listed: ListSettings, force: bool = False) -> PublishResult:
    """Make these lists live, for ``gate.share`` of the users, if they pass the gate. Until then no reader sees them."""
    check_prometheus(context.config)
    lake, earlier, live = context.lake, releases(context.lake), released_settings(context.lake)
    if not context.config.gate.share:
        return _ended(lake)
    status, share = (CURRENT, None) if context.config.gate.share == 1 else (CHALLENGER, context.config.gate.share)
    if share:
        _check_challenger(listed, live)
    if (same := newest(earlier, status)) and (settings_of(lake, same), same["share"]) == (listed, share):
        refresh(context)
        return _result(same, live_run(lake))

    known_ids(context, listed)
    evaluated = runs.refits(lake).get(listed.run_id, listed.run_id)
    checks, draft = _checks_of_run(context, listed, evaluated, live, earlier), None
    if force or passed(checks):
        draft = draft_of(context, listed)
        checks += [*lists.of_rows(context, draft, live), *lists.of_model(context, listed, evaluated, live)]
    if draft and (force or passed(checks)):
        row = _switch(lake, draft, lambda: decide(lake, status, listed, evaluated, checks, share))
    else:
        row = decide(lake, "refused", listed, evaluated, checks)
        refresh(context)
    record_night(context, evaluated)
    return _result(row, live_run(lake))


def roll_back(context: Context) -> RollbackResult:
    """Undo the newest release: end a challenger's test, or make the previous one current with today's blocks."""
    lake, rows = context.lake, releases(context.lake)
    current, challenger = newest(rows, CURRENT), newest(rows, CHALLENGER)
    if current and challenger and challenger["release"] > current["release"]:
        return {"release": current["release"], "run_id": current["run_id"], "withdrawn": _ended(lake)["run_id"]}
    previous = previous_release(lake)
    draft = draft_of(context, cast(ListSettings, settings_of(lake, previous)), refuses=False)
    withdrawn = _switch(lake, draft, lambda: go_back_to(lake, previous))
    return {"release": previous["release"], "run_id": previous["run_id"], "withdrawn": withdrawn["run_id"]}


def _check_challenger(listed: ListSettings, live: ListSettings | None) -> None:
    if live is None:
        raise InputError("gate.share tests a release against the current one, and there is none; publish one first")
    if listed.run_id == live.run_id and listed != live:
        raise InputError(
            "a run has one set of lists, so the current one cannot be tested with other settings; "
            "give those to a run of its own, as with `run --publish --set seed=1`"
        )


def _ended(lake: LakeStore) -> PublishResult:
    row = end_test(lake)
    announce(lake)
    return _result(row, live_run(lake))


def _switch(lake: LakeStore, draft: Draft, commit: Callable[[], T]) -> T:
    """Install a release's lists and commit its row, in the order in which readers never see lists without a release.

    Another run's rows must be whole before the commit. A live run's may change only after it.
    """
    if released(lake, draft.settings.run_id):
        store_settings(lake, draft.settings.run_id)
        draft.settings.keep_ids(lake)
        found = commit()
        announce(lake)  # that the tables are behind, should the install die
        install(lake, draft)
    else:
        install(lake, draft)
        found = commit()
        announce(lake)
    return found


def _checks_of_run(
    context: Context, listed: ListSettings, evaluated: str, live: ListSettings | None, earlier: list[ReleaseRow]
) -> list[GateCheck]:
    """Check all that needs no lists. A final fit has seen the test events, so the evaluated model stands in for it."""
    run = lookup.trained(replace(context, config=context.config.with_sections(listed.sections)), evaluated)
    shipping = Shipping.of(context, run, listed)
    checks = [*night.of_events(context, run, earlier), *night.of_stock(context.lake, listed, earlier)]
    checks += lists.of_rules(context, listed, live)
    if run.config.model.backbone == "given" and not run.config.split.hold_out:
        checks.append(GateCheck(check="accuracy was not checked, as there are no later events", passed=True))
    else:
        own = [row for row in standing(earlier) if live and live.run_id == listed.run_id == row["run_id"]]
        own += [row for row in earlier if (row["run_id"], row["status"]) == (listed.run_id, CHALLENGER)]
        before = [check for row in own for check in json.loads(row["checks"])]
        checks += less_overruled(of_accuracy(context, shipping, earlier), before)
    withdrawn = [row for row in earlier if (row["run_id"], row["status"]) == (listed.run_id, "rolled_back")]
    if withdrawn and (live is None or live.run_id != listed.run_id):
        checks.append(GateCheck(check="this run was rolled back", passed=False))
    elif listed in (settings_of(context.lake, row) for row in withdrawn):
        checks.append(GateCheck(check="lists with these settings were rolled back", passed=False))
    return checks


def _result(row: ReleaseRow, current: str | None) -> PublishResult:
    found = PublishResult(
        release=row["release"],
        status=row["status"],
        run_id=row["run_id"],
        evaluated_run_id=row["evaluated_run_id"],
        checks=json.loads(row["checks"]),
        current=current,
    )
    if row["share"] is not None:
        found["share"] = row["share"]
    return found
