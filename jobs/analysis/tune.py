"""The tune command: a search of the training settings, on validation alone."""

import json
from pathlib import Path
from typing import TypedDict

from tailwise.jobs.analysis.compare import check_out, write_config
from tailwise.jobs.analysis.tuning.space import Space, TrialReport, listed_points, shown, space_of, trial_config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.context import Context, Results
from tailwise.jobs.errors import JobError
from tailwise.jobs.lake import ids
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.training.lake_workspace import LakeWorkspace
from tailwise.jobs.training.preconditions import check_resources, check_run
from tailwise.jobs.training.resolving import resolve_config
from tailwise.jobs.training.tracking import tracking
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import remove_folder, write_whole
from tailwise.recmodels.selection.select import Guard
from tailwise.recmodels.training.progress import Epoch


class TrialResult(TypedDict, total=False):
    """The ``settings`` that a trial tried, and its best epoch on validation, or else its ``error``."""

    settings: Tree
    error: str
    validation: float
    epochs: int
    best_epoch: int
    knob: float | None
    by_likes: bool
    terms: dict[str, float]
    by_knob: dict[str, float]


class TuneResult(TypedDict):
    """A search's trials, the best first, and the file with the best one's config."""

    search_id: str
    trials: list[TrialResult]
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
    if not context.popularity_of(dataset_id)["validation"]:
        raise InputError("a search needs validation events; check the split settings")

    settings = ids.chosen(config, "tune").get("tune", {})
    trials = {"trials": settings.pop("trials", None)}
    key = ids.digest(ids.run_id(config, dataset_id), settings)
    result = context.once("tune", key, trials, lambda: _search(context, key, space, points))
    best = config.updated(result["trials"][0]["settings"])
    file = write_config(best, context.lake.tuning / f"{key}.yaml", out)
    yield "tune", TuneResult(search_id=key, trials=result["trials"], config=file)


def _search(context: Context, key: str, space: Space, points: list[Tree]) -> dict[str, list[TrialResult]]:
    config, workspace, started = context.config, LakeWorkspace(context), context.lake.tuning / f"{key}.json"
    run = workspace.run_of(config)
    check_run(run, workspace.facts(run), workspace.most_memory)
    if config.tune.search == "optuna" and started.exists():
        points = json.loads(started.read_text())
    seen: list[Tree] = []
    total = max(config.tune.trials, len(points)) if config.tune.search == "optuna" else len(points)

    def watch(point: Tree, report: TrialReport | None) -> None:
        if report is None:
            seen.append(point)
            advance(len(seen) - 1, f"trial {len(seen)}: {', '.join(f'{k}={shown(v)}' for k, v in point.items())}")
            write_whole(started, json.dumps(points + [p for p in seen if p not in points]).encode())
        elif report.get("fresh"):
            track(trial_run(run, point), Epoch(**report["latest"]))

    with context.terminal.bar("tune", total) as advance, tracking(context) as track:
        context.engines.on_ray()
        from tailwise.jobs.analysis.tuning.search import search, trial_run

        found = search(run, space, points, watch)
    remove_folder(context.lake.tuning / "checkpoints")
    floor = max((report["latest"]["floor"] or 0 for _, report in found if "error" not in report), default=0)
    guard = Guard(_plain_accuracy, base=floor)  # that of each training holds among the trials too
    found.sort(key=lambda pair: (not guard.holds(pair[1]), -pair[1]["best"]))
    trials = [_trial(context, point, report) for point, report in found]
    if "error" in trials[0]:
        raise JobError(f"every trial failed; in the first, {trials[0]['error']}")
    return {"trials": trials}


def _plain_accuracy(report: TrialReport) -> float:
    if "error" in report:
        return 0
    best = Epoch(**report["chosen"])
    return best.excused_by or best.plain or 0


def _trial(context: Context, point: Tree, report: TrialReport) -> TrialResult:
    if "error" in report:
        return TrialResult(settings=point, error=report["error"])
    model, best = trial_config(context.config, point).model, Epoch(**report["chosen"])
    return TrialResult(
        settings=point,
        validation=report["best"],
        epochs=report["epoch"],
        best_epoch=best.epoch,
        knob=best.knob if model.knob else None,
        by_likes=best.by_likes,
        terms=best.terms,
        by_knob=dict(zip(map("{:g}".format, model.knobs), best.by_knob, strict=True)) if model.knob else {},
    )
