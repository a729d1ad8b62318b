"""The evaluate job: every metric of a stored model, on validation and on test."""

from collections.abc import Iterator

import pyarrow as pa

from tailwise.jobs import ids, runs
from tailwise.jobs.collapse import warnings
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Lake, Record
from tailwise.jobs.list_figures import difference, list_figures
from tailwise.jobs.tables import SCHEMAS
from tailwise.jobs.workers.inputs import RunInputs


def evaluate(context: Context, run_id: str | None = None) -> Record:
    """The rows of ``metrics``, who was evaluated, the bestsellers' figures and any warnings.

    Other evaluate settings replace a run's rows.
    """
    run = runs.trained(context, run_id)
    settings = ids.chosen(run.config, "evaluate", "exclude_seen")
    found = context.once("evaluate", run.run_id, settings, lambda: _evaluate(context, run))
    return evaluation(context.lake, run.run_id, found)


def evaluation(lake: Lake, run_id: str, step_result: Record) -> Record:
    """The job's result, from what it stored. The first release stored no census and no headline."""
    result: Record = {"run_id": run_id, "users": {split: step_result[split] for split in ("validation", "test")}}
    result |= {key: step_result.get(key, {}) for key in ("census", "headline")}
    result |= {"metrics": lake.records("metrics", run_id=run_id)}
    return result | {"warnings": list(warnings(lake, run_id, result))}


def figure(
    result: Record, split: str, candidates: str, weighting: str, metric: str, k: int | None, group: str = "all"
) -> float | None:
    """One value of an evaluation; None where it is undefined."""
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
        context.engines.start_ray()
        from tailwise.jobs.engines.tasks import map_shards
        from tailwise.jobs.workers.scoring import evaluate_shard, evaluators
        from tailwise.recmodels.evaluation.tally import Tally

        by_split = evaluators(run)
        tallies = {split: Tally() for split in by_split}

        def per_user() -> Iterator[pa.Table]:
            for done, (shard_tallies, rows) in enumerate(map_shards(evaluate_shard, run), start=1):
                for split, tally in shard_tallies.items():
                    tallies[split].add(tally)
                yield from rows
                advance(done, "")

        context.lake.replace("user_metrics", per_user(), run_id=run.run_id)
        metrics = [
            key._asdict() | {"split": split, "value": value, "users": users}
            for split, evaluator in by_split.items()
            for key, value, users in evaluator.metrics(tallies[split])
        ]
        context.lake.replace(
            "metrics", [pa.Table.from_pylist(metrics, SCHEMAS["metrics"].remove(0))], run_id=run.run_id
        )
    result: Record = {"census": {}, "headline": {}}
    for split, tally in tallies.items():
        result[split] = {"evaluated": tally.evaluated, "not_evaluated": tally.users - tally.evaluated}
        result["census"][split] = {"users": {}, "events": {}}
        for (kind, heading), count in tally.census.items():
            result["census"][split][kind][heading] = count
        if tally.evaluated:
            model, popular = tally.headline["model"], tally.headline["most_popular"]
            result["headline"][split] = {"k": by_split[split].headline.k, "difference": difference(popular, model)}
            result["headline"][split] |= {name: list_figures(run, lists) for name, lists in tally.headline.items()}
    return result
