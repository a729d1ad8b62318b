"""The evaluate job: every metric of a stored model, on validation and on test."""

from collections.abc import Mapping
from typing import Any, TypedDict

from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.collapse import warnings
from tailwise.jobs.evaluation.like_figures import like_overview, like_rows, without_influence
from tailwise.jobs.lake import LakeStore, Record, ids, runs
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.lake.parts import commit_parts
from tailwise.jobs.training import lookup


class EvaluateResult(TypedDict):
    """A run's figures. ``users``, ``census`` and ``headline`` are by split."""

    run_id: str
    users: dict[str, dict[str, int]]
    """How many were ``evaluated``, and how many ``not_evaluated``."""
    census: dict[str, dict[str, dict[str, int]]]
    """The ``users`` and the ``events`` that were evaluated or left out, by cause."""
    headline: dict[str, Record]
    """The lists of the ``model`` and of ``most_popular`` at one ``k``, and their ``difference``."""
    metrics: list[Record]
    """The run's rows of the table ``metrics``."""
    warnings: list[str]
    likes: Record
    """What random traffic says of the top ``k`` of the ``model`` and of ``most_popular``. Empty without any."""


def evaluate(context: Context, run_id: str | None = None) -> EvaluateResult:
    """Measure a run, unless that is done. Other evaluate settings replace its rows."""
    run = lookup.trained(context, run_id)
    settings = ids.chosen(run.config, "evaluate", "exclude_seen")
    found = context.once("evaluate", run.run_id, settings, lambda: _evaluate(context, run))
    return evaluation(context.lake, run.run_id, found)


def evaluation(lake: LakeStore, run_id: str, step_result: Record) -> EvaluateResult:
    """Make the job's result of what it stored. The first release stored no census and no headline."""
    row, learner = runs.finished_run(lake, run_id, run_id), runs.first_stage(lake, run_id)
    return EvaluateResult(
        run_id=run_id,
        users={split: step_result[split] for split in ("validation", "test")},
        census=step_result.get("census", {}),
        headline=step_result.get("headline", {}),
        metrics=lake.records("metrics", run_id=run_id),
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


def _evaluate(context: Context, run: RunInputs) -> Record:
    with context.terminal.bar("evaluate", run.shards) as advance:
        from tailwise.jobs.evaluation.measuring import metric_rows, overview
        from tailwise.jobs.evaluation.worker import evaluate_and_write, likes_of_shard
        from tailwise.recmodels.evaluation.likes import LikeTally
        from tailwise.recmodels.evaluation.tally import Tally, headline_k

        tallies, files = {"validation": Tally(), "test": Tally()}, []
        for done, (own, written) in enumerate(context.engines.map_shards(evaluate_and_write, run), start=1):
            for split, tally in own.items():
                tallies[split].add(tally)
            files += written
            advance(done, "")
        commit_parts(context.lake, "user_metrics", run.run_id, files)
        likes = {"model": LikeTally(), "most_popular": LikeTally()}
        for more in context.engines.map_shards(likes_of_shard, run) if run.traffic else ():
            likes = {name: tally + more[name] for name, tally in likes.items()}
        context.lake.replace("metrics", [metric_rows(run, tallies, like_rows(likes["model"]))], run_id=run.run_id)
    rules = run.config.evaluate
    found = like_overview(likes, headline_k(rules), rules.precision)
    return overview(run, tallies) | ({"likes": found} if found else {})
