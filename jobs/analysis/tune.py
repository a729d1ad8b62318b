"""The tune command: a search of the training settings, on validation alone."""

import json
from dataclasses import fields
from pathlib import Path
from typing import TypedDict

from tailwise.jobs.analysis.compare import check_out, write_config
from tailwise.jobs.analysis.tuning.space import Space, applied, listed_points, shown, space_of, trial_config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.context import Context, Results
from tailwise.jobs.errors import JobError
from tailwise.jobs.lake import Record, ids
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.training.lake_workspace import LakeWorkspace
from tailwise.jobs.training.preconditions import check_resources, check_run
from tailwise.jobs.training.resolving import resolve_config
from tailwise.jobs.training.tracking import tracking
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import remove_folder, write_whole
from tailwise.recmodels.training.progress import Epoch


class TuneResult(TypedDict):
    """A search's trials, the best first, and the file with the best one's config."""

    search_id: str
    trials: list[Record]
    config: str


def tune(context: Context, log: str | None = None, out: Path | None = None) -> Results:
    """Run the Spark jobs and then the search. The same command resumes it, and more trials extend it."""
    context = context if context.config.tune.space else resolve_config(context)  # a space is written for a given model
    config = context.config
    check_out(out)
    check_resources(config)
    space = space_of(config)
    points = [] if config.tune.search == "optuna" else listed_points(config, space)
    yield from prepare(context, log)
    dataset_id = context.dataset_id()
    if not context.result_of("popularity", dataset_id, {})["validation"]:
        raise InputError("a search needs validation events; check the split settings")

    settings = ids.chosen(config, "tune").get("tune", {})
    trials = {"trials": settings.pop("trials", None)}
    key = ids.digest(ids.run_id(config, dataset_id), settings)
    result = context.once("tune", key, trials, lambda: _search(context, key, space, points))
    best = applied(config, result["trials"][0]["settings"])
    file = write_config(best, context.lake.tuning / f"{key}.yaml", out)
    yield "tune", TuneResult(search_id=key, trials=result["trials"], config=file)


def _search(context: Context, key: str, space: Space, points: list[Tree]) -> Record:
    config, workspace, started = context.config, LakeWorkspace(context), context.lake.tuning / f"{key}.json"
    run = workspace.run_of(config)
    check_run(run, workspace.facts(run), workspace.most_memory)
    if config.tune.search == "optuna" and started.exists():
        points = json.loads(started.read_text())
    seen: list[Tree] = []
    total = max(config.tune.trials, len(points)) if config.tune.search == "optuna" else len(points)

    def watch(point: Tree, report: Record | None) -> None:
        if report is None:
            seen.append(point)
            advance(len(seen) - 1, f"trial {len(seen)}: {', '.join(f'{k}={shown(v)}' for k, v in point.items())}")
            write_whole(started, json.dumps(points + [p for p in seen if p not in points]).encode())
        elif report.get("fresh"):
            track(trial_run(run, point), Epoch(**{each.name: report[each.name] for each in fields(Epoch)}))

    with context.terminal.bar("tune", total) as advance, tracking(context) as track:
        context.engines.on_ray()
        from tailwise.jobs.analysis.tuning.search import search, trial_run

        found = search(run, space, points, watch)
    remove_folder(context.lake.tuning / "checkpoints")
    floor = max(report.get("floor") or 0 for _, report in found)
    found.sort(
        key=lambda pair: ((pair[1].get("best_plain") or 0) < floor, -pair[1]["best"])
    )  # the guard holds here too
    trials = [_trial(context, point, report) for point, report in found]
    if "error" in trials[0]:
        raise JobError(f"every trial failed; in the first, {trials[0]['error']}")
    return {"trials": trials}


def _trial(context: Context, point: Tree, report: Record) -> Record:
    if "error" in report:
        return {"settings": point, "error": report["error"]}
    model = trial_config(context.config, point).model
    return {
        "settings": point,
        "validation": report["best"],
        "epochs": report["epoch"],
        "best_epoch": report["best_epoch"],
        "knob": report["best_knob"] if model.knob else None,
        "by_likes": report["by_likes"],
        "terms": report["best_terms"],
        "by_knob": dict(zip(map("{:g}".format, model.knobs), report["by_knob"], strict=True)) if model.knob else {},
    }
