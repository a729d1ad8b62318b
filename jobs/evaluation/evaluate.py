"""The evaluate job: every metric of a stored model, on validation and on test."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.collapse import warnings
from tailwise.jobs.evaluation.group_figures import group_figures
from tailwise.jobs.evaluation.like_figures import like_overview, like_rows, without_influence
from tailwise.jobs.evaluation.results import EvaluateResult, MetricRow, Overview
from tailwise.jobs.evaluation.shipping import Shipping, list_settings
from tailwise.jobs.lake import LakeStore, ids, runs
from tailwise.jobs.lake.list_settings import written_settings
from tailwise.jobs.lake.parts import Written, commit_parts
from tailwise.jobs.training import lookup
from tailwise.recmodels.data.dataset import Part

if TYPE_CHECKING:
    from tailwise.jobs.evaluation.measuring import PartResults
    from tailwise.jobs.serving.parts import LakeUsers

_FEW_SHARDS, _ENOUGH_USERS = 4, 10_000
"""Of more shards, the default model is measured on as many as have so many users in each part."""


def evaluate(context: Context, run_id: str | None = None, as_listed: bool = True) -> EvaluateResult:
    """Measure a run's lists, unless that is done. Other settings replace its rows.

    With ``as_listed``, a config that asks nothing of the lists takes the terms under which the run wrote its own.
    """
    run = lookup.trained(context, run_id)
    unasked = [{}, *([list_settings(runs.config_of(runs.finished_run(run.lake, run_id, run_id)))] if run_id else [])]
    own = written_settings(run.lake, run.run_id) if as_listed and list_settings(run.config) in unasked else None
    shipping = Shipping.of(context, run, own)
    settings = ids.chosen(run.config, "evaluate", "exclude_seen") | shipping.settings
    if run.traffic:
        settings["influence"] = 2  # the form of the stored influence, as two of different forms cannot be paired
    found = context.once("evaluate", run.run_id, settings, lambda: _evaluate(context, shipping))
    return evaluation(context.lake, run.run_id, found)


def evaluation(lake: LakeStore, run_id: str, step_result: Overview) -> EvaluateResult:
    """Make the job's result of what it stored."""
    row, learner = runs.finished_run(lake, run_id, run_id), runs.first_stage(lake, run_id)
    return EvaluateResult(
        run_id=run_id,
        users={"validation": step_result["validation"], "test": step_result["test"]},
        census=step_result["census"],
        headline=step_result["headline"],
        metrics=cast(list[MetricRow], lake.records("metrics", run_id=run_id)),
        likes=without_influence(step_result.get("likes", {})),
        warnings=list(
            warnings(runs.config_of(row), row["knob"], learner["best_epoch"], learner["epochs"], step_result)
        ),
    )


def figure(
    result: Mapping[str, Any],
    split: str,
    candidates: str,
    weighting: str,
    metric: str,
    k: int | None,
    group: str = "all",
) -> float | None:
    """Look up one value of an evaluation. None where it is undefined."""
    wanted = {
        "split": split,
        "candidates": candidates,
        "weighting": weighting,
        "metric": metric,
        "k": k,
        "group": group,
    }
    return next((row["value"] for row in result["metrics"] if wanted.items() <= row.items()), None)


def _measured(users: "LakeUsers", shaped: bool) -> Iterator[tuple[dict[str, "PartResults"], list[Written]]]:
    """Measure all shards, or as many as the first shows to be enough. Each is a random sample of the users."""
    from tailwise.jobs.evaluation.worker import evaluate_shard

    run = users.data
    if not run.config.model.ranks_candidates or run.config.evaluate.user_share < 1 or run.shards <= _FEW_SHARDS:
        yield from users.each_shard(evaluate_shard, shaped)
        return
    (first,) = users.each(evaluate_shard, shaped, only=0)
    yield first
    needed = math.ceil(_ENOUGH_USERS / max(min(own.users()["evaluated"] for own in first[0].values()), 1))
    if others := range(1, min(needed, run.shards)):
        yield from users.each(evaluate_shard, shaped, only=others)


def _evaluate(context: Context, shipping: Shipping) -> Overview:
    run, shaped = shipping.run, bool(shipping.settings)
    with (
        context.terminal.bar("evaluate", run.shards) as advance,
        shipping.users(context, run.run_id, Part.VALIDATION, Part.TEST) as users,
    ):
        from tailwise.jobs.evaluation.measuring import headline_k, metric_rows, overview
        from tailwise.jobs.evaluation.worker import likes_of_shard
        from tailwise.recmodels.evaluation.likes import LikeMeasurement

        by_split: dict[str, PartResults] = {}
        files = []
        for done, (own, written) in enumerate(_measured(users, shaped), start=1):
            by_split = {split: by_split[split] + more for split, more in own.items()} if by_split else own
            files += written
            advance(done, "")
        commit_parts(context.lake, "user_metrics", run.run_id, files)
        likes, popular = LikeMeasurement(), LikeMeasurement()
        for of_model, of_popular in users.each_shard(likes_of_shard, shaped) if run.traffic else ():
            likes, popular = likes + of_model, popular + of_popular
        context.lake.replace("metrics", [metric_rows(by_split, like_rows(likes))], run_id=run.run_id)
    found, settings = overview(by_split), run.config.evaluate
    if (test := by_split["test"]).model.has_cases:
        found["hit_influence"] = test.model.hits.items_hit().stored_influence()
    if test.model.has_cases and len(items := run.attributes("item")):
        in_order = items.of(run.items("item_popularity")["item_id"])
        found["groups"] = group_figures(run.config, in_order, test.model, test.unspread)
    if likes.lists:
        found["likes"] = like_overview(likes, popular, headline_k(settings), settings.precision)
    return found
