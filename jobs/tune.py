"""The tune command: a search of the training settings, on validation alone."""

import json
from collections.abc import Iterator
from pathlib import Path

from tailwise.jobs import ids
from tailwise.jobs.compare import check_out, write_config
from tailwise.jobs.config import Config, Tree
from tailwise.jobs.context import Context
from tailwise.jobs.errors import JobError
from tailwise.jobs.lake import Record
from tailwise.jobs.run import prepare
from tailwise.jobs.settling import as_first_release, with_choice
from tailwise.jobs.study_summary import shown
from tailwise.jobs.tracking import tracking
from tailwise.jobs.train import check_resources, pin
from tailwise.jobs.tuning.space import Space, applied, listed_points, space_of, trial_config
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.places import remove_folder, write_whole


def tune(context: Context, log: str | None = None, out: Path | None = None) -> Iterator[tuple[str, Record]]:
    """The Spark jobs' results and then the search's. The same command resumes it, and more trials extend it."""
    context = context if context.config.tune.space else with_choice(context)  # a space is written for a given model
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

    def key_of(config: Config) -> str:
        return ids.digest(ids.run_id(config, dataset_id), settings)

    if key_of(config) not in (done := context.lake.steps("tune")):
        context = as_first_release(context, lambda config: key_of(config) in done)
    config, key = context.config, key_of(context.config)
    result = context.once("tune", key, trials, lambda: _search(context, key, space, points))
    best = applied(config, result["trials"][0]["settings"])
    yield "tune", {"search_id": key} | result | {"config": write_config(best, context.lake.tuning / f"{key}.yaml", out)}


def _search(context: Context, key: str, space: Space, points: list[Tree]) -> Record:
    config, run, started = context.config, pin(context), context.lake.tuning / f"{key}.json"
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
            track(trial_run(run, point), report)

    with context.terminal.bar("tune", total) as advance, tracking(context) as track:
        context.engines.start_ray()
        from tailwise.jobs.tuning.search import search, trial_run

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
        "by_knob": dict(zip(map("{:g}".format, model.knobs), report["by_knob"], strict=True)) if model.knob else {},
    }
