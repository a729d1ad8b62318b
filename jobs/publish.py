"""The publish job: a run and its recommendations become current if the gate lets them."""

import json

import numpy as np

from tailwise.jobs import gate, ids, runs
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.jobs.recommend import recommend
from tailwise.jobs.refit import served
from tailwise.jobs.releases import decide, newest, releases
from tailwise.jobs.workers.inputs import RunInputs
from tailwise.recmodels.evaluation.bias import exposure_metrics, popularity_groups


def publish(context: Context, run_id: str | None = None, force: bool = False) -> Record:
    """A refit has seen the test events, so the run that it repeats is measured in its place."""
    lake, run_id = context.lake, served(context, run_id)
    earlier = releases(lake)
    current = newest(earlier, "current")
    if current and current["run_id"] == run_id:
        return _result(current, run_id)

    evaluated = runs.trained(context, runs.refits(lake).get(run_id, run_id))
    figures = _figures(context, evaluated, evaluated.run_id)
    rival = _figures(context, evaluated, current["evaluated_run_id"]) if current else None
    checks = list(gate.checks(context.config.gate, figures, rival))
    if any((row["run_id"], row["status"]) == (run_id, "rolled_back") for row in earlier):
        checks.append(gate.verdict("this run was rolled back", False))
    accepted = force or all(check["passed"] for check in checks)
    if accepted and run_id not in lake.steps("recommend"):
        recommend(context, run_id)
    row = decide(lake, "current" if accepted else "refused", run_id, evaluated.run_id, checks)
    return _result(row, run_id if accepted else current and current["run_id"])  # type: ignore[arg-type]


def _result(row: Record, current: str | None) -> Record:
    found = {name: row[name] for name in ("release", "status", "run_id", "evaluated_run_id")}
    return found | {"checks": json.loads(row["checks"]), "current": current}


def _figures(context: Context, test: RunInputs, model_id: str) -> gate.Figures:
    """Of a model's top lists on a run's test cases."""

    def measure() -> Record:
        counts = test.items("item_popularity")["count"].to_numpy().astype(float)
        sums, exposure = np.zeros(2), np.zeros(len(counts), dtype=np.int64)
        with context.terminal.bar("gate"):
            context.engines.start_ray()
            from tailwise.jobs.engines.tasks import map_shards
            from tailwise.jobs.workers.serving import gate_shard

            for more, shown in map_shards(gate_shard, test, model_id):
                sums, exposure = sums + more, exposure + shown
        groups = popularity_groups(counts, context.config.evaluate.head_share, context.config.evaluate.tail_share)
        bias = exposure_metrics(exposure, counts, groups)
        return {"accuracy": float(sums[0] / sums[1])} | bias if sums[1] and bias else {}

    settings = ids.chosen(context.config, "evaluate", "exclude_seen") | context.config.gate.accuracy.model_dump()
    return context.once("gate", test.run_id + model_id, settings, measure)
