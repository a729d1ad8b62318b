"""The compare command: the setting that validation finds best, and what test says of it."""

from dataclasses import replace
from pathlib import Path

import yaml

from tailwise.jobs.analysis.comparison.candidates import DatasetScale, candidates
from tailwise.jobs.analysis.comparison.contest import contest, winning_config
from tailwise.jobs.analysis.comparison.lake_judge import LakeJudge, evaluated_users
from tailwise.jobs.analysis.comparison.results import Comparison
from tailwise.jobs.config import RUN_SECTIONS, Config
from tailwise.jobs.context import Context, Results
from tailwise.jobs.lake import ids
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.training.lake_workspace import LakeWorkspace
from tailwise.jobs.training.preconditions import check_resources
from tailwise.jobs.training.resolving import resolve_config, traffic_chooses
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import make_folder


class CompareResult(Comparison):
    """A comparison's verdict, and the figures behind it."""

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
    config, dataset_id = context.config, context.dataset_id()
    sizes = context.popularity_of(dataset_id)
    field = candidates(config, DatasetScale(sizes["items"], sizes["events"], traffic_chooses(context)))
    if not sizes["validation"] or not sizes["test"]:
        raise InputError("a comparison needs validation and test events; check the split settings")

    run_ids = [ids.run_id(each, dataset_id) for candidate in field for each in candidate.configs]
    key = ids.digest(run_ids, ids.chosen(config, "compare", "evaluate"))

    def work() -> Comparison:
        judgement = contest(LakeWorkspace(context), LakeJudge(context), field)
        users = evaluated_users(context.lake, judgement["entries"][0]["run_ids"][0], config.compare.accuracy)
        settings = config.compare.model_dump(mode="json")
        return Comparison(comparison_id=key, dataset_id=dataset_id, settings=settings, users=users, **judgement)

    found = context.once("compare", key, {}, work)
    winner = winning_config(field, found)
    file = write_config(winner, context.lake.root / "comparisons" / f"{key}.yaml", out) if winner else None
    result: CompareResult = {**found, "comparison_id": key, "config": file}
    yield "compare", result


def _starting_point(context: Context) -> Context:
    """Take the lake's choice, unless the config names a model, or methods that the choice cannot take."""
    chosen = _with_k(resolve_config(context).config)
    try:
        candidates(chosen)
    except InputError:
        chosen = _with_k(context.config)
        candidates(chosen)
    return replace(context, config=chosen.updated({"model": {}}))


def _with_k(config: Config) -> Config:
    """Put the budget's list length among those that are evaluated."""
    return config.updated({"evaluate.ks": list(dict.fromkeys((*config.evaluate.ks, config.compare.accuracy.k)))})


def check_out(out: Path | None) -> None:
    """Refuse a file that could not be written, before the long work."""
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
