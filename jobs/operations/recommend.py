"""The recommend job. It writes any run's lists, but those of the current release change only by a new release."""

from typing import cast

from tailwise.jobs.context import Context, Results
from tailwise.jobs.errors import JobError
from tailwise.jobs.lake.list_settings import ListSettings
from tailwise.jobs.lake.releases import live_settings, released_settings
from tailwise.jobs.operations.publish import PublishResult, release
from tailwise.jobs.serving.asking import by_changes, by_config, item_lists, with_rules_of
from tailwise.jobs.serving.lists import write
from tailwise.jobs.serving.results import RecommendResult
from tailwise.jobs.training.refit import served
from tailwise.jobs.training.resolving import resolve_config


def recommend_or_release(context: Context, run_id: str | None = None) -> Results:
    """Write a run's lists. Live ones keep the rules that the command does not name, and a release's all such keys."""
    context = resolve_config(context, run_id)
    run_id, live, decision = served(context, run_id), live_settings(context.lake), None
    if live is None or live.run_id != run_id:
        listed = by_config(context, run_id)
    elif released_settings(context.lake) is None:
        listed = by_config(with_rules_of(context, live), run_id)
    elif (listed := by_changes(context, live, latest=True)) != live:
        listed, decision = _through_the_gate(context, listed)
    yield "recommend", write(context, listed)
    if decision:
        yield "publish", decision


def recommend(context: Context, run_id: str | None = None) -> RecommendResult:
    """Do the same, and raise an error if the gate refuses."""
    results = dict(recommend_or_release(context, run_id))
    if (decision := results.get("publish")) and decision["status"] == "refused":
        failed = "; ".join(check["check"] for check in decision["checks"] if not check["passed"])
        raise JobError(f"the live lists stay as they are, as the gate has refused the new ones: {failed}")
    return cast(RecommendResult, results["recommend"])


def lists_of_run(context: Context, run_id: str, publishes: bool) -> tuple[RecommendResult, PublishResult | None]:
    """Write a run's lists by the config. If they are the current release's, that needs ``publishes`` and the gate.

    Even then, the items that they block stay out unless the config names a list of its own.
    """
    released, decision = released_settings(context.lake), None
    if released is None or released.run_id != run_id:
        listed = by_config(context, run_id)
        if publishes and released is None and live_settings(context.lake):  # written first, they would be live
            decision = release(context, listed)
    elif not publishes:
        context.terminal.say("recommend: these lists are live, so only --publish or `recommend` changes their settings")
        listed = released
    else:
        lists, before = item_lists(context.config), released.id_lists(context.lake)
        lists = lists._replace(block=before.block) if before and lists.block is None else lists
        listed, decision = _through_the_gate(context, by_config(context, run_id, lists))
    return write(context, listed), decision


def _through_the_gate(context: Context, listed: ListSettings) -> tuple[ListSettings, PublishResult]:
    """Give the settings that are live once the gate has decided on these, and its decision."""
    decision = release(context, listed)
    return cast(ListSettings, released_settings(context.lake)), decision
