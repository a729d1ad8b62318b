"""The recommend job. It writes any run's lists, but those of a live release change only by a new release."""

from typing import cast

from tailwise.jobs.context import Context, Results
from tailwise.jobs.errors import JobError
from tailwise.jobs.lake.list_settings import ListSettings
from tailwise.jobs.lake.releases import live_settings, released, released_settings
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
    if own := released(context.lake, run_id):
        if (listed := by_changes(context, own[1], latest=True)) != own[1]:
            share = own[0]["share"] or context.config.gate.share  # a challenger stays one
            listed, decision = _through_the_gate(context.updated({"gate.share": share}), listed)
    elif live and live.run_id == run_id:
        listed = by_config(with_rules_of(context, live), run_id)
    else:
        listed = by_config(context, run_id)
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
    """Write a run's lists by the config. If they are a live release's, that needs ``publishes`` and the gate.

    Even then, the items that they block stay out unless the config names a list of its own.
    """
    own, decision = released(context.lake, run_id), None
    if own is None:
        listed = by_config(context, run_id)
        if publishes and released_settings(context.lake) is None and live_settings(context.lake):
            decision = release(context, listed)  # written first, they would be live
    elif not publishes:
        context.terminal.say("recommend: these lists are live, so only --publish or `recommend` changes their settings")
        listed = own[1]
    else:
        lists, before = item_lists(context.config), own[1].id_lists(context.lake)
        lists = lists._replace(block=before.block) if before and lists.block is None else lists
        listed, decision = _through_the_gate(context, by_config(context, run_id, lists))
    return write(context, listed), decision


def _through_the_gate(context: Context, listed: ListSettings) -> tuple[ListSettings, PublishResult]:
    """Give the settings of the run's lists once the gate has decided on these, and its decision."""
    decision = release(context, listed)
    own = released(context.lake, listed.run_id)
    return own[1] if own else listed, decision
