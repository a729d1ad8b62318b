"""What a report is about: a stored comparison, or one run and its base put in the same form."""

import json
from dataclasses import replace
from typing import cast

from tailwise.jobs.analysis.compare import entry
from tailwise.jobs.analysis.comparison.candidates import Candidate
from tailwise.jobs.analysis.comparison.evidence import Tested, figures
from tailwise.jobs.analysis.comparison.verdict import one_run
from tailwise.jobs.config import load_config
from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.evaluate import evaluation
from tailwise.jobs.evaluation.list_figures import against_bestsellers
from tailwise.jobs.evaluation.results import Overview
from tailwise.jobs.lake import Record, ids, runs
from tailwise.jobs.training import lookup
from tailwise.jobs.training.lookup import finished_base
from tailwise.pipelines.errors import InputError


def subject(context: Context, run_id: str | None, comparison_id: str | None) -> Record:
    """Find what to report. With neither id: the lake's latest comparison, or else the run evaluated last."""
    if run_id and comparison_id:
        raise InputError("give --run or --comparison, not both")
    comparisons = {row["key"]: row for row in _oldest_first(context, "compare")}
    if comparison_id and comparison_id not in comparisons:
        raise InputError(f"there is no comparison {comparison_id}; the lake has {', '.join(comparisons) or 'none'}")
    if not run_id and comparisons:
        key = comparison_id or list(comparisons)[-1]
        return {"comparison_id": key} | dict(json.loads(comparisons[key]["result"]))
    evaluated = [row["key"] for row in _oldest_first(context, "evaluate")]
    if not evaluated:
        raise InputError(f"{context.lake.root} has no results; run `tailwise compare` or `tailwise run` first")
    return _of_run(context, run_id or evaluated[-1])


def stored(context: Context, run_id: str) -> Context:
    """Give the context with the config that a run was trained with."""
    row = runs.finished_run(context.lake, run_id, f"there is no finished run {run_id}")
    return replace(context, config=load_config(base=json.loads(row["config"])))


def _oldest_first(context: Context, job: str) -> list[Record]:
    return sorted(context.lake.records("steps", job=job), key=lambda row: row["finished_at"])


def _of_run(context: Context, run_id: str) -> Record:
    own, dataset_id = stored(context, run_id), lookup.trained(context, run_id).dataset_id
    metrics = context.lake.records("metrics", run_id=run_id, split="test")
    if not (ks := {row["k"] for row in metrics} - {None}):
        raise InputError(f"run {run_id} has no test metrics; run `tailwise evaluate --run {run_id}` first")
    settings = context.config.compare
    if settings.accuracy.k not in ks:
        settings = context.config.updated({"compare.accuracy.k": min(ks)}).compare

    field = {run_id: Candidate("base" if own.config.model.name == "none" else "method", [own.config])}
    if base := finished_base(replace(own, config=own.config.undebiased()), dataset_id):
        base_id, steps = ids.run_id(base.config, dataset_id), context.lake.steps("evaluate")
        if base_id in steps and steps[base_id].settings == steps[run_id].settings:
            field = {base_id: Candidate("base", [base.config])} | field
    entries, first = [], None
    for key, candidate in field.items():
        results = [{"run_id": key, "metrics": context.lake.records("metrics", run_id=key)}]
        tested = Tested.of(context.lake, results, settings.accuracy)
        first = first or tested
        point = figures(results, "validation", settings.accuracy)[0]
        point["knob"] = runs.finished_run(context.lake, key, key)["knob"]
        entries.append(entry(candidate, [point] * (point["none"] is not None), point, results, tested.against(first)))
    step = context.lake.steps("evaluate").get(run_id)
    found = evaluation(context.lake, run_id, cast(Overview, step.result)) if step else None
    remarks = [*against_bestsellers(found), *(f"Warning: {warning}" for warning in found["warnings"])] if found else []
    said, advice = one_run(settings, entries)
    return {
        "dataset_id": dataset_id,
        "settings": settings.model_dump(mode="json"),
        "winner": None,
        "verdict": [said, *remarks, advice],
        "users": tested.users,
        "entries": entries,
    }
