"""The compare command: the least biased setting within an accuracy budget, and what test says of it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from tailwise.jobs import ids, runs
from tailwise.jobs.comparison.choice import Point, Rule, mean_points
from tailwise.jobs.comparison.entrants import Entrant, entrants
from tailwise.jobs.comparison.evidence import Tested
from tailwise.jobs.comparison.verdict import verdict, weak_base
from tailwise.jobs.config import RUN_SECTIONS, Config
from tailwise.jobs.context import Context
from tailwise.jobs.evaluate import evaluate
from tailwise.jobs.lake import Record
from tailwise.jobs.run import prepare
from tailwise.jobs.settling import as_first_release, with_choice
from tailwise.jobs.train import check_resources
from tailwise.jobs.train_many import train_many
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.places import make_folder


def compare(context: Context, log: str | None = None, out: Path | None = None) -> Iterator[tuple[str, Record]]:
    """The Spark jobs' results and then the comparison's. The winner's config goes to the lake, and to ``out``."""
    check_out(out)
    check_resources(context.config)
    context = _starting_point(context)
    yield from prepare(context, log)
    dataset_id, done = context.dataset_id(), context.lake.steps("compare")
    if _key(context.config, dataset_id) not in done:
        context = as_first_release(context, lambda config: _key(config, dataset_id) in done)
    field, key = entrants(context.config), _key(context.config, dataset_id)
    sizes = context.result_of("popularity", dataset_id, {})
    if not sizes["validation"] or not sizes["test"]:
        raise InputError("a comparison needs validation and test events; check the split settings")

    result: Record = {"comparison_id": key} | context.once("compare", key, {}, lambda: _compare(context, field))
    file = None
    if winner := next((entry for entry in result["entries"] if entry["name"] == result["winner"]), None):
        best = _at(next(each for each in field if each.name == winner["name"]).configs[0], winner["chosen"])
        file = write_config(best, context.lake.root / "comparisons" / f"{key}.yaml", out)
    yield "compare", result | {"config": file}


def _starting_point(context: Context) -> Context:
    """The lake's choice, unless the config names a model, or methods that the choice cannot take."""
    chosen = with_k(with_choice(context).config)
    try:
        entrants(chosen)
    except InputError:
        chosen = with_k(context.config)
        entrants(chosen)
    return replace(context, config=chosen.updated({"model": {}}))


def _key(config: Config, dataset_id: str) -> str:
    run_ids = [ids.run_id(each, dataset_id) for entrant in entrants(config) for each in entrant.configs]
    return ids.digest(run_ids, ids.chosen(config, "compare", "evaluate"))


def with_k(config: Config) -> Config:
    """The budget's list length must be among those that are evaluated."""
    return config.changed(f"evaluate.ks={list(dict.fromkeys((*config.evaluate.ks, config.compare.accuracy.k)))}")


def check_out(out: Path | None) -> None:
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"--out must name a file in a folder that exists, not {out}")


def write_config(config: Config, in_lake: Path, out: Path | None) -> str:
    """All that differs from the defaults, so that the file needs no preset beside it."""
    chosen = ids.non_default(config, *RUN_SECTIONS)
    chosen["model"] = {"backbone": config.model.backbone, "method": config.model.method} | chosen.get("model", {})
    make_folder(in_lake.parent)
    for file in filter(None, (in_lake, out)):
        file.write_text(yaml.safe_dump(chosen, sort_keys=False), encoding="utf-8")
    return str(out or in_lake)


def _compare(context: Context, field: list[Entrant]) -> Record:
    settings = context.config.compare
    train_many(context, [config for entrant in field for config in entrant.configs])
    points = [mean_points([_sweep(replace(context, config=config)) for config in each.configs]) for each in field]
    rule = Rule(settings, points[0][0])
    if not rule.accuracy(rule.base):
        raise InputError(
            "the base hits no validation item, so there is no accuracy to protect; check the split settings"
        )
    chosen = [rule.best(own) for own in points]
    best = rule.best(chosen)

    # The choice is made. Only now is test read.
    finals = [[_at(config, point) for config in each.configs] for each, point in zip(field, chosen, strict=True)]
    train_many(context, [config for configs in finals for config in configs])
    evaluations = [[evaluate(replace(context, config=config)) for config in configs] for configs in finals]
    if not evaluations[0][0]["users"]["test"]["evaluated"]:
        raise InputError("no user has both a history and a new test item; check the split settings")
    base, entries = Tested.of(context.lake, evaluations[0], settings.accuracy), []
    for entrant, own, point, results in zip(field, points, chosen, evaluations, strict=True):
        tested = Tested.of(context.lake, results, settings.accuracy)
        entries.append(entry(entrant, own, point, results, tested.against(base)) | {"qualifies": rule.qualifies(point)})
    winner = next((each for each in entries if each["chosen"] is best and each["qualifies"]), None)
    return {
        "dataset_id": context.dataset_id(),
        "settings": settings.model_dump(mode="json"),
        "winner": winner and winner["name"],
        "verdict": verdict(settings, winner) + weak_base(rule, entries),
        "users": base.users,
        "entries": entries,
    }


def entry(entrant: Entrant, points: list[Point], chosen: Point, evaluations: list[Record], test: Record) -> Record:
    knob = entrant.configs[0].model.knob
    return {
        "name": entrant.name,
        "role": entrant.role,
        "knob_name": knob and knob.partition(".")[2],
        "run_ids": [evaluation["run_id"] for evaluation in evaluations],
        "points": points,
        "chosen": chosen,
        "test": test,
    }


def _at(config: Config, point: Point) -> Config:
    return config.changed(f"model.fixed_knob={point['knob']}") if config.model.knob else config


def _sweep(context: Context) -> list[Point]:
    """A run's validation figures at each of its knobs. They are stored, so another budget costs no scoring."""
    run = runs.trained(context)

    def work() -> Record:
        with context.terminal.bar(f"sweep {run.config.model.name}, seed {run.config.seed}", run.shards) as advance:
            context.engines.start_ray()
            from tailwise.jobs.engines.tasks import map_shards
            from tailwise.jobs.workers.scoring import sweep_of, sweep_shard

            sums, exposure = np.zeros(1), np.zeros(1, dtype=np.int64)
            for done, (more, shown) in enumerate(map_shards(sweep_shard, run), start=1):
                sums, exposure = sums + more, exposure + shown
                advance(done, "")
        counts = run.known_items()["count"].to_numpy().astype(float)
        if not (points := sweep_of(run).points(sums, exposure, counts)):
            raise InputError("no user has both a history and a new validation item; check the split settings")
        return {"points": points}

    settings = ids.chosen(run.config, "evaluate") | {"figure": run.config.compare.model_dump()["accuracy"]}
    points: list[Point] = context.once("sweep", run.run_id, settings, work)["points"]
    return points
