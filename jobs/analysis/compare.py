"""The compare command: the setting that validation finds best, and what test says of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import yaml

from tailwise.jobs.analysis.comparison.candidates import Candidate, Field, candidates
from tailwise.jobs.analysis.comparison.choice import Point, rule_of
from tailwise.jobs.analysis.comparison.evidence import Tested
from tailwise.jobs.analysis.comparison.sweeps import swept
from tailwise.jobs.analysis.comparison.verdict import advice, weak_base
from tailwise.jobs.config import RUN_SECTIONS, Config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.context import Context, Results
from tailwise.jobs.evaluation.evaluate import evaluate
from tailwise.jobs.lake import Record, ids
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.training.preconditions import check_resources
from tailwise.jobs.training.resolving import resolve_config, traffic_chooses
from tailwise.jobs.training.train import train_many
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import make_folder


class CompareResult(TypedDict):
    """A comparison's verdict, and the figures behind it."""

    comparison_id: str
    dataset_id: str
    settings: Tree
    winner: str | None
    """None means to keep the base."""
    withdrawn: NotRequired[str | None]
    """What validation chose, if test contradicts it."""
    verdict: list[str]
    users: Record
    """How many were ``evaluated`` on test, and their ``effective`` number when weighted."""
    entries: list[Record]
    """For each candidate: its validation ``points``, the ``chosen`` one, and its figures on ``test``."""
    config: str | None
    """The file with the winner's config."""


def compare(context: Context, log: str | None = None, out: Path | None = None) -> Results:
    """Run the Spark jobs and then the comparison. The winner's config goes to the lake, and to ``out``."""
    check_out(out)
    check_resources(context.config)
    _starting_point(context)  # which refuses bad methods before Spark starts
    context.engines.expect_training()
    yield from prepare(context, log)
    context = _starting_point(context)
    dataset_id = context.dataset_id()
    sizes = context.result_of("popularity", dataset_id, {})
    dataset = Field(sizes["items"], sizes["events"], traffic_chooses(context))
    field, key = candidates(context.config, dataset), _key(context.config, dataset_id, dataset)
    if not sizes["validation"] or not sizes["test"]:
        raise InputError("a comparison needs validation and test events; check the split settings")

    result: Record = {"comparison_id": key} | context.once("compare", key, {}, lambda: _compare(context, field))
    file = None
    if winner := next((entry for entry in result["entries"] if entry["name"] == result["winner"]), None):
        best = _at(next(each for each in field if each.name == winner["name"]).configs[0], winner["chosen"])
        file = write_config(best, context.lake.root / "comparisons" / f"{key}.yaml", out)
    yield "compare", cast(CompareResult, result | {"config": file})


def _starting_point(context: Context) -> Context:
    """Take the lake's choice, unless the config names a model, or methods that the choice cannot take."""
    chosen = with_k(resolve_config(context).config)
    try:
        candidates(chosen)
    except InputError:
        chosen = with_k(context.config)
        candidates(chosen)
    return replace(context, config=chosen.updated({"model": {}}))


def _key(config: Config, dataset_id: str, dataset: Field) -> str:
    run_ids = [ids.run_id(each, dataset_id) for candidate in candidates(config, dataset) for each in candidate.configs]
    return ids.digest(run_ids, ids.chosen(config, "compare", "evaluate"))


def with_k(config: Config) -> Config:
    """Put the budget's list length among those that are evaluated."""
    return config.updated({"evaluate.ks": list(dict.fromkeys((*config.evaluate.ks, config.compare.accuracy.k)))})


def check_out(out: Path | None) -> None:
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"--out must name a file in a folder that exists, not {out}")


def write_config(config: Config, in_lake: Path, out: Path | None) -> str:
    """Write all that differs from the defaults, so that the file needs no preset beside it."""
    chosen = ids.non_default(config, *RUN_SECTIONS)
    chosen["model"] = {"backbone": config.model.backbone, "method": config.model.method} | chosen.get("model", {})
    make_folder(in_lake.parent)
    for file in filter(None, (in_lake, out)):
        file.write_text(yaml.safe_dump(chosen, sort_keys=False), encoding="utf-8")
    return str(out or in_lake)


def _compare(context: Context, field: list[Candidate]) -> Record:
    settings = context.config.compare
    train_many(context, [config for candidate in field for config in candidate.configs])
    points = swept(context, field)
    rule = rule_of(settings, points[0][0])
    if not rule.accuracy(rule.base):
        raise InputError(
            "the base hits no validation item, so there is no accuracy to protect; check the split settings"
        )
    best = rule.best([point for own in points for point in own])
    chosen = [best if any(point is best for point in own) else rule.best(own) for own in points]

    # The choice is made. Only now is test read.
    finals = [[_at(config, point) for config in each.configs] for each, point in zip(field, chosen, strict=True)]
    train_many(context, [config for configs in finals for config in configs])
    evaluations = [[evaluate(replace(context, config=config)) for config in configs] for configs in finals]
    if not evaluations[0][0]["users"]["test"]["evaluated"]:
        raise InputError("no user has both a history and a new test item; check the split settings")
    base, entries = Tested.of(context.lake, evaluations[0], settings.accuracy), []
    for candidate, own, point, results in zip(field, points, chosen, evaluations, strict=True):
        tested = Tested.of(context.lake, results, settings.accuracy)
        entries.append(
            entry(candidate, own, point, results, tested.against(base)) | {"qualifies": rule.qualifies(point)}
        )
    winner = next((each for each in entries if each["chosen"] is best and each["qualifies"]), None)
    stands, said = advice(rule, winner)
    return {
        "dataset_id": context.dataset_id(),
        "settings": settings.model_dump(mode="json"),
        "winner": winner["name"] if winner and stands else None,
        "withdrawn": winner["name"] if winner and not stands else None,
        "verdict": said + weak_base(rule, entries),
        "users": base.users,
        "entries": entries,
    }


def entry(
    entrant: Candidate, points: list[Point], chosen: Point, evaluations: Sequence[Mapping[str, Any]], test: Record
) -> Record:
    knob = entrant.configs[0].model.knob
    return {
        "name": entrant.name,
        "role": entrant.role,
        "knob_name": knob and knob.rpartition(".")[2],
        "run_ids": [evaluation["run_id"] for evaluation in evaluations],
        "points": points,
        "chosen": chosen,
        "test": test,
    }


def _at(config: Config, point: Point) -> Config:
    return config.updated({"model.fixed_knob": point["knob"]}) if config.model.knob else config
