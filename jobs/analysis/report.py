"""The report command: one HTML file that needs nothing beside it. It starts neither Spark nor Ray."""

import base64
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, cast

import jinja2
import numpy as np
import yaml

from tailwise import __version__
from tailwise.jobs.analysis.compare import check_out
from tailwise.jobs.analysis.comparison.choice import rule_of
from tailwise.jobs.analysis.comparison.results import Comparison, Standing
from tailwise.jobs.analysis.comparison.sweeps import Setting
from tailwise.jobs.analysis.comparison.verdict import grid, label, notes, words
from tailwise.jobs.analysis.diagnose import diagnose
from tailwise.jobs.analysis.diagnosis.measures import diagnosis_grid
from tailwise.jobs.analysis.reporting.groups import by_column
from tailwise.jobs.analysis.reporting.outcome import outcome
from tailwise.jobs.analysis.reporting.subject import stored, subject
from tailwise.jobs.analysis.reporting.summary import summary
from tailwise.jobs.config.analysis import CompareSettings
from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.evaluate import figure
from tailwise.jobs.evaluation.results import Overview
from tailwise.jobs.lake import runs
from tailwise.jobs.lake.attributes import attributes
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.lake.list_settings import last_listed
from tailwise.jobs.lake.nights import night_grid, nights
from tailwise.jobs.preparation.attribute_rows import read_attributes
from tailwise.jobs.preparation.joining import logged_ids
from tailwise.jobs.serving.results import ListCounts
from tailwise.jobs.training import lookup
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.data.groups import GROUPS, popularity_groups
from tailwise.recmodels.fitting.account import stored_account
from tailwise.recmodels.policy.policy import Policy
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.training.progress import stored_curve

if TYPE_CHECKING:
    from tailwise.recmodels.recommender import Recommender

_NIGHTS = 30


class ReportResult(TypedDict):
    """Where the page is, and its verdict."""

    file: str
    verdict: list[str]


def report(
    context: Context, out: Path, run_id: str | None = None, comparison_id: str | None = None, items: Path | None = None
) -> ReportResult:
    """Write the page of a comparison, or of one run beside its base. ``items`` has titles, as the catalogue may."""
    check_out(out)
    titles = _titles(context, items) if items else attributes(context.lake, "item").titles()
    result = subject(context, run_id, comparison_id)
    with context.terminal.bar("report"):
        templates = jinja2.PackageLoader("tailwise.jobs.analysis.reporting", ".")
        environment = jinja2.Environment(loader=templates, autoescape=True, undefined=jinja2.StrictUndefined)
        environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
        page = environment.get_template("page.html").render(_contents(context, result, titles))
        out.write_text(page, encoding="utf-8")
    return {"file": str(out), "verdict": result["verdict"]}


def _titles(context: Context, file: Path) -> dict[str, str]:
    """Map ids to titles. The file is read as a catalogue is."""
    items = read_attributes(file, "item", context.config, Attributes(), logged_ids(context.lake, "item")).attributes
    if not (titles := items.titles()):
        raise InputError(f"--items: no column among {', '.join(items.columns)} looks like the title")
    return titles


def _contents(context: Context, result: Comparison, titles: dict[str, str]) -> dict[str, object]:
    """Give the values of the page's template."""
    from tailwise.jobs.analysis.reporting.charts import GROUP_COLOURS, Charts, night_chart, tradeoff_chart
    from tailwise.jobs.analysis.reporting.examples import examples

    entries, charts = result["entries"], Charts(result)
    featured, history = _featured(result), nights(context.lake)[-_NIGHTS:]
    pair = {label(entry): entry["run_ids"][0] for entry in (entries[0], featured)}
    run = lookup.trained(stored(context, featured["run_ids"][0]), featured["run_ids"][0])
    items, rules, select = run.known_items(), run.config.evaluate, run.config.train.select
    counts = items["count"].to_numpy().astype(float)
    groups = popularity_groups(counts, rules.head_share, rules.tail_share)

    wholes = {"the catalogue": np.ones(len(counts)), "training events": counts, "test events": items["test_count"]}
    shares = {
        name: (np.bincount(groups, each, 3) / max(np.sum(np.asarray(each)), 1)).tolist()
        for name, each in wholes.items()
    }
    by_group, curves, accuracy = {}, {}, CompareSettings(**result["settings"]).accuracy
    for entry in entries:
        shares[label(entry)], by_group[entry["name"]] = _by_group(context, entry, accuracy)
        if len(entries) == 1 or stored(context, entry["run_ids"][0]).config.model.parts.reranker == "none":
            curves[entry["name"]] = [
                stored_curve(context.lake.model(_learner(context, run_id))) for run_id in entry["run_ids"]
            ]
    curves = {name: by_seed for name, by_seed in curves.items() if by_seed[0][0].loss is not None}
    learners = {_learner(context, run_id): name for name, run_id in reversed(pair.items())}
    weighted = "weighted " * (select.weighting == "ipw")
    by_likes = any(by_seed[0][0].by_likes for by_seed in curves.values())
    chooser = "smoothed like rate" if by_likes else f"{weighted}{words(select.metric)}@{select.k}"
    dataset = context.popularity_of(run.dataset_id)
    by_default = "comparison_id" not in result and run.config.model.ranks_candidates
    step = context.lake.steps("evaluate").get(run.run_id)  # which cleaning removes
    overview = cast(Overview, step.result) if step else None
    top, spreading = summary(result, featured, dataset), None
    if by_default and overview and "items_hit" in overview["headline"]["test"]["model"]:
        listed = last_listed(context.lake, run.run_id)
        top = outcome(overview, dataset, cast(ListCounts, listed.result) if listed else None)
        spreading = (account := stored_account(context.lake.model(run.run_id))) and account.get("spreading")
    return {
        "result": result,
        "titles": titles,
        "summary": top,
        "tradeoff": tradeoff_chart(spreading.get("curve", []), featured["chosen"]["knob"]) if spreading else None,
        "by_column": by_column(run, overview) if overview else {},
        "nights": night_grid(history),
        "night_chart": night_chart(history),
        "grid": grid(result),
        "notes": notes(result),
        "frontier": charts.frontier(),
        "exposure": charts.exposure(shares),
        "groups": charts.groups(by_group),
        "knobs": charts.knobs(),
        "learning": charts.learning(curves, f"validation {chooser}"),
        "diagnoses": {name: _diagnosis(context, run_id) for run_id, name in reversed(learners.items())},
        "examples": examples(run, _recommenders(context, run, None if by_default else pair), groups, titles),
        "colours": GROUP_COLOURS,
        "rules": rules,
        "dataset": dataset,
        "versions": run.versions,
        "featured": label(featured),
        "config": yaml.safe_dump(run.config.portable(), sort_keys=False, default_flow_style=None, allow_unicode=True),
        "version": __version__,
    }


def _recommenders(context: Context, run: RunInputs, pair: dict[str, str] | None) -> dict[str, "Recommender"]:
    """Give the models whose lists are shown: a pair of runs as they were tested, or one as it is served."""
    from tailwise.recmodels.recommender import Recommender

    if pair is not None:
        return {name: Recommender(context.lake.model(own), final=False, policy=Policy()) for name, own in pair.items()}
    served = Recommender(context.lake.model(run.run_id))
    return ({"Before spreading": served.at(0)} if served.stored.knob else {}) | {"These lists": served}


def _featured(result: Comparison) -> Standing:
    """Find the entry to set beside the base: validation's choice, or else the best of the others by its rule."""
    base, *others = result["entries"]
    named = [entry for entry in others if entry["name"] in (result["winner"], result.get("withdrawn"))]
    if named or len(others) < 2:
        return [*named, *others, base][0]
    options = {Setting.from_point(entry["chosen"]): entry for entry in others}
    rule = rule_of(CompareSettings(**result["settings"]), Setting.from_point(base["chosen"]))
    return options[rule.best(list(options))]


def _by_group(context: Context, entry: Standing, accuracy: Selection) -> tuple[list[float], list[float]]:
    """Give each group's share of the test lists, and the accuracy on its targets, as means over seeds."""
    results = [{"metrics": context.lake.records("metrics", run_id=run_id)} for run_id in entry["run_ids"]]

    def mean(candidates: str, metric: str, group: str = "all") -> float:
        values = [figure(result, "test", candidates, "none", metric, accuracy.k, group) for result in results]
        return float(np.mean(np.array(values, dtype=float)))

    head, tail = mean("full", "head_share"), mean("full", "tail_share")
    return [head, 1 - head - tail, tail], [mean(accuracy.candidates, accuracy.metric, group) for group in GROUPS]


def _learner(context: Context, run_id: str) -> str:
    """Find the run whose weights this one has."""
    return runs.first_stage(context.lake, run_id)["run_id"]


def _diagnosis(context: Context, run_id: str) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        picture = Path(folder) / "picture.png"
        try:
            measures = diagnose(context, run_id, picture=picture)["vectors"]
        except InputError as error:
            return {"missing": str(error)}
        return {"grid": diagnosis_grid(measures), "picture": picture.read_bytes()}
