"""The gate's measurements on test events: of a run, of the bestsellers and of earlier releases."""

import json
from dataclasses import replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, TypedDict

from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.evaluate import evaluate
from tailwise.jobs.evaluation.list_figures import difference, list_figures
from tailwise.jobs.evaluation.results import ListFigures
from tailwise.jobs.evaluation.shipping import Shipping
from tailwise.jobs.lake import ids, runs
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.lake.releases import ReleaseRow, baseline, standing
from tailwise.jobs.operations.gating.decision import GateCheck, Rival, decision, liked, no_baseline, passed
from tailwise.recmodels.data.dataset import Part

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.measure import Measurement


class _Measured(TypedDict):
    """The figures of a run's top lists on its test cases, and its rivals on the same, by their ids."""

    figures: ListFigures
    rivals: dict[str, Rival]


def of_accuracy(context: Context, shipping: Shipping, earlier: list[ReleaseRow]) -> list[GateCheck]:
    """Check a run against the recent releases, and the last baseline however old, so that losses cannot add up."""
    settings, test = context.config.gate, shipping.run
    released: list[str] = []
    for row in standing(earlier):  # --force sets a new standard
        released = [*(released if passed(json.loads(row["checks"])) else []), row["evaluated_run_id"]]
    recent = list(dict.fromkeys(released[::-1]))[: settings.releases][::-1]  # a model may have had several releases
    wanted = dict.fromkeys([*recent, *(key for key in released if key == baseline(earlier))])
    rows = [row for key in wanted for row in runs.run_rows(context.lake, run_id=key, status="done")]
    leaked = [row["run_id"] for row in rows if _saw_test(context, row, test)]
    own = runs.finished_run(context.lake, test.run_id, test.run_id)
    rows = [row for row in rows if row["run_id"] not in leaked]
    knobs = {row["run_id"]: own["knob"] if only_the_knob_differs(own, row) else None for row in rows}
    found = _measured(context, shipping, knobs)
    rivals = dict(found["rivals"])
    recipes = {row["run_id"]: _recipe(row) for row in rows if row["run_id"] in recent}
    alike = [[key for key in recipes if recipes[key] == recipe] for recipe in recipes.values()]
    alike += [[key] for key in wanted if key == baseline(earlier)]
    checks = decision(settings, found["figures"], rivals.pop("most_popular", None), rivals, alike)
    if test.traffic and (traffic := test.protocol(Part.TEST).traffic) and traffic.chooses:
        likes = evaluate(context, test.run_id)["likes"]
        checks += [liked(likes)] if likes else []
    if others := sorted({f"{row['knob']:g}" for row in rows if knobs[row["run_id"]] is not None}):
        words = f"validation chose a penalty of {own['knob']:g}, so earlier releases are measured at that"
        checks.append(GateCheck(check=f"{words}, and not at their {' or '.join(others)}", passed=True))
    return checks + [no_baseline(key, "it has learned from these test events") for key in leaked]


def only_the_knob_differs(one: runs.RunRow, other: runs.RunRow) -> bool:
    """Tell whether validation has chosen two strengths of the penalty under the same settings.

    That choice varies from night to night by more than the gate's limits, and says nothing against either model.
    """
    ours, theirs = runs.config_of(one), runs.config_of(other)
    alike = (ours.model, ours.train.guard, ours.train.select) == (theirs.model, theirs.train.guard, theirs.train.select)
    return alike and ours.model.parts.reranker == "penalty" and one["knob"] != other["knob"]


def _recipe(row: runs.RunRow) -> tuple[object, ...]:
    """Give the settings that make a model, but for the seed and for the live span, which follows from the log."""
    config = runs.config_of(row)
    return config.model, replace(config.train, live_hours=None), config.filter, config.worth


def _saw_test(context: Context, row: runs.RunRow, test: RunInputs) -> bool:
    """Whether an earlier run's training events may include some of this run's test events."""
    if row["dataset_id"] == test.dataset_id:
        return False
    theirs, ours = (context.popularity_of(key) for key in (row["dataset_id"], test.dataset_id))
    if theirs["split"] != ours["split"] or theirs["train"] == theirs["events"]:
        return True
    if ours["split"] == "time" and theirs["held_out_from"] and ours["test_from"]:
        fresh = test.before(Part.TEST).fresh and runs.config_of(row).train.live_hours and theirs["test_from"]
        return (fresh or theirs["held_out_from"]) > ours["test_from"]
    splits = [runs.config_of(each).split for each in (row, runs.finished_run(context.lake, test.run_id, test.run_id))]
    at_random = ours["split"] in ("per_item", "intervened")
    return at_random or splits[0] != splits[1] or row["events_version"] > test.versions["events"]


def _measured(context: Context, shipping: Shipping, knobs: dict[str, float | None]) -> _Measured:
    """Measure the lists of a run, of the bestsellers and of these releases under one policy, unless that is done.

    Each release comes with the knob at which to measure it, or None for its own.
    Where random traffic chooses, it judges the knob, and accuracy on the biased log is that of a knob of 0.
    """
    lake, test, release_ids = context.lake, shipping.run, list(knobs)

    def lists_of(model_id: str | None, knob: float | None = None) -> "Measurement":
        from tailwise.jobs.evaluation.worker import measure_release

        with shipping.users(context, model_id or test.run_id, *[Part.TEST] * bool(model_id), knob=knob) as users:
            found = reduce(add, users.each_shard(measure_release, model_id is None))
        by_traffic = found.held_out.traffic and found.held_out.traffic.chooses
        if model_id and by_traffic and knob != 0 and (knob or runs.finished_run(lake, model_id, model_id)["knob"]):
            return replace(found, accuracy=lists_of(model_id, 0.0).accuracy)
        return found

    def measure() -> _Measured:
        with context.terminal.bar("gate"):
            found = {key: lists_of(key) for key in (test.run_id, None) if key not in knobs}
            found |= {key: lists_of(key, knob) for key, knob in knobs.items()}
        new, popular, weighting = found[test.run_id], found[None], test.config.gate.accuracy.weighting
        figures, rivals = list_figures(new, weighting), {}
        for key in (None, *release_ids) if figures else ():
            rivals[key or "most_popular"] = Rival(
                figures=list_figures(found[key], weighting),
                change=difference(found[key], new, weighting),
                over_popular=difference(popular, found[key], weighting),
            )
        return _Measured(figures=figures, rivals=rivals)

    settings = ids.chosen(test.config, "evaluate", "exclude_seen") | test.config.gate.accuracy.model_dump()
    return context.once("gate", test.run_id + ids.digest(knobs), settings | shipping.settings, measure)
