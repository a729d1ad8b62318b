"""What a report is about: a stored comparison, or one run and its base put in the same form."""

from dataclasses import replace
from typing import cast

from tailwise.jobs.analysis.comparison.candidates import Candidate
from tailwise.jobs.analysis.comparison.contest import standing
from tailwise.jobs.analysis.comparison.lake_judge import evaluated_users, stored_evidence, stored_figures
from tailwise.jobs.analysis.comparison.results import Comparison
from tailwise.jobs.analysis.comparison.verdict import one_run
from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.evaluate import evaluation
from tailwise.jobs.evaluation.list_figures import against_bestsellers
from tailwise.jobs.evaluation.results import Overview
from tailwise.jobs.lake import ids, runs
from tailwise.jobs.training import lookup
from tailwise.jobs.training.lookup import finished_base
from tailwise.pipelines.errors import InputError


def subject(context: Context, run_id: str | None, comparison_id: str | None) -> Comparison:
    """Find what to report. With neither id: the lake's latest comparison, or else the run evaluated last."""
    if run_id and comparison_id:
        raise InputError("give --run or --comparison, not both")
    comparisons = context.lake.steps("compare")
    if comparison_id and comparison_id not in comparisons:
        raise InputError(f"there is no comparison {comparison_id}; the lake has {', '.join(comparisons) or 'none'}")
    if not run_id and comparisons:
        key = comparison_id or list(comparisons)[-1]
        return cast(Comparison, comparisons[key].result | {"comparison_id": key})
    evaluated = list(context.lake.steps("evaluate"))
    if not evaluated:
        raise InputError(f"{context.lake.root} has no results; run `tailwise compare` or `tailwise run` first")
    return _of_run(context, run_id or evaluated[-1])


def stored(context: Context, run_id: str) -> Context:
    """Give the context with the config that a run was trained with."""
    row = runs.finished_run(context.lake, run_id, f"there is no finished run {run_id}")
    return replace(context, config=runs.config_of(row))


def _of_run(context: Context, run_id: str) -> Comparison:
    own, dataset_id = stored(context, run_id), lookup.trained(context, run_id).dataset_id
    metrics = context.lake.records("metrics", run_id=run_id, split="test")
    if not (ks := {row["k"] for row in metrics} - {None}):
        raise InputError(f"run {run_id} has no test metrics; run `tailwise evaluate --run {run_id}` first")
    settings = context.config.compare
    if settings.accuracy.k not in ks:
        settings = context.config.updated({"compare.accuracy.k": min(ks)}).compare

    if not any(row["metric"] == settings.bias for row in metrics):  # an earlier release's evaluation counted no hits
        settings = settings.model_copy(update={"bias": "average_popularity"})

    field = {run_id: Candidate("base" if own.config.model.name == "none" else "method", [own.config])}
    if base := finished_base(replace(own, config=own.config.undebiased()), dataset_id):
        base_id, steps = ids.run_id(base.config, dataset_id), context.lake.steps("evaluate")
        if base_id in steps and steps[base_id].settings == steps[run_id].settings:
            field = {base_id: Candidate("base", [base.config])} | field
    lake, entries = context.lake, []
    tested = {key: [stored_evidence(lake, key, settings.accuracy)] for key in field}
    for key, candidate in field.items():
        figures = stored_figures(lake, key, "validation", settings.accuracy)
        point = figures | {"knob": runs.finished_run(lake, key, key)["knob"]}
        entries.append(standing(candidate, [point] if figures else [], point, tested[key], next(iter(tested.values()))))
    remarks = []
    if step := lake.steps("evaluate").get(run_id):
        found = evaluation(lake, run_id, cast(Overview, step.result))
        remarks = [*against_bestsellers(found), *(f"Warning: {warning}" for warning in found["warnings"])]
    said, advice = one_run(settings, entries)
    return {
        "dataset_id": dataset_id,
        "settings": settings.model_dump(mode="json"),
        "winner": None,
        "verdict": [said, *remarks, advice],
        "users": evaluated_users(lake, run_id, settings.accuracy),
        "entries": entries,
    }
