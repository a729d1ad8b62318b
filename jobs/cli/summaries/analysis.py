"""The results of the jobs that answer a question, in words and tables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType

from tailwise.jobs.analysis.audit_results import AuditResult
from tailwise.jobs.analysis.comparison.verdict import grid, notes
from tailwise.jobs.analysis.tuning.space import shown
from tailwise.jobs.cli.terminal import table_of
from tailwise.jobs.config import Config
from tailwise.recmodels.data.groups import GROUPS
from tailwise.recmodels.evaluation.intervals import Interval, written

if TYPE_CHECKING:  # every command imports the summaries, and should not wait for all the jobs
    from tailwise.jobs.analysis.compare import CompareResult
    from tailwise.jobs.analysis.diagnose import DiagnoseResult
    from tailwise.jobs.analysis.report import ReportResult
    from tailwise.jobs.analysis.tune import TuneResult


def comparison(result: CompareResult) -> Iterator[RenderableType]:
    """Show each candidate on test, and the verdict."""
    yield table_of(*grid(result))
    yield from notes(result)
    yield ""
    yield " ".join(result["verdict"])
    if result["config"]:
        yield f"Its config, for `tailwise run --config`: {result['config']}"


def search(result: TuneResult, config: Config) -> Iterator[RenderableType]:
    """Show a search's trials."""
    select, trials = config.train.select, result["trials"]
    scored = [trial for trial in trials if "error" not in trial]
    keys = list(trials[0]["settings"])
    if config.tune.search != "optuna":
        scored.sort(
            key=lambda trial: [
                (0, v) if isinstance(v, int | float) else (1, str(v)) for v in trial["settings"].values()
            ]
        )
    terms = ["overlap"] if all("overlap" in trial.get("terms", {}) for trial in scored) else []  # DCR's orthogonality
    rows = [
        [
            *map(shown, trial["settings"].values()),
            f"{trial['validation']:.4f}" + "*" * (trial is trials[0]),
            f"{trial['best_epoch']} of {trial['epochs']}",
            "" if trial["knob"] is None else f"{trial['knob']:g}",
            *(f"{trial['terms'][name]:.4f}" for name in terms),
        ]
        for trial in scored
    ]
    chooser = "Smoothed like rate" if trials[0].get("by_likes") else f"{select.metric}@{select.k}"
    yield table_of([*keys, chooser, "Epoch", "Knob", *map(str.capitalize, terms)], rows)
    if by_knob := trials[0]["by_knob"]:
        yield table_of(["Knob, in the best trial", "Validation"], [[knob, f"{v:.4f}"] for knob, v in by_knob.items()])
    for trial in trials[len(scored) :]:
        yield f"Failed with {trial['settings']}: {trial['error']}"
    yield f"Figures are on validation ({select.candidates}, {select.weighting}); test was not read."
    yield f"The best config (*), for `tailwise run --config`: {result['config']}"


def audit(result: AuditResult) -> Iterator[RenderableType]:
    """Show each arm's figures, and their changes from the control."""
    arms = result["arms"]
    for path, reasons in result["rejects"].items():
        yield from (f"Left out of {path}, {reason}: {count:,}" for reason, count in reasons.items())
    yield (
        f"{result['events']:,} events and {result['items']:,} items. Head items have over {result['head_above']:,} "
        f"events, and tail items under {result['tail_below']:,}."
    )
    for shares, title in ((result["catalogue"], "items"), (result["log"], "events")):
        yield f"  share of the {title}: " + ", ".join(f"{group} {shares[group]:.1%}" for group in GROUPS)

    changes = [""] * (len(arms) - 1)
    counts = {"users": "Users", "rows": "Rows", "judged": "Users with later events"}
    rows = [
        [title, *(f"{arm.get(key):,}" for arm in arms), *changes] for key, title in counts.items() if key in arms[0]
    ]
    rows += [[key.capitalize(), *(f"{arm[key]:.4f}" for arm in arms), *changes] for key in ("gini", "coverage")]
    for name in arms[0]["figures"]:
        values = [_value(name, arm["figures"][name], with_ends=len(arms) == 1) for arm in arms]
        rows.append([_title(name, result["k"]), *values, *(written(arm["changes"][name]) for arm in arms[1:])])
    yield table_of(["", *(arm["name"] for arm in arms), *(f"{arm['name']}, change" for arm in arms[1:])], rows)
    yield "Brackets hold 95% intervals over users. Gini and coverage also depend on an arm's size."
    if len(arms) > 2:
        yield f"The changes' intervals are widened for {len(arms) - 1} comparisons with the control."
    if (ratio := result.get("sample_ratio")) and ratio["mismatch"]:
        yield (
            f"Warning: the arms' numbers of users do not fit their planned shares (p = {ratio['p']:.1g}), so users "
            "were lost or not assigned at random, and the changes may mislead. For an uneven plan, set audit.shares."
        )
    if verdict := result.get("verdict"):
        found = f"the challenger changes the {verdict['outcome']} per user by {written(verdict['change'])}"
        ending = f"The {verdict['winner']} release wins" if verdict["winner"] else "That may be noise"
        ending = ending if verdict["trusted"] else "The arms are too small or too uneven to tell"
        yield f"Test {verdict['test']}: {found}. {ending}."


def report(result: ReportResult) -> Iterator[RenderableType]:
    yield f"Report: {result['file']}"


def diagnosis(result: DiagnoseResult) -> Iterator[RenderableType]:
    from tailwise.jobs.analysis.diagnosis.measures import diagnosis_grid  # which imports SciPy's statistics

    yield table_of(*diagnosis_grid(result["vectors"]))
    yield from [f"Picture: {result['picture']}"] if result["picture"] else []


def _title(name: str, k: int | None) -> str:
    if name.startswith("outcome:"):
        return f"{name.partition(':')[2]} per user"
    return f"NDCG@{k}" if name == "ndcg" else name.replace("_per", " rows per").replace("_", " ").capitalize()


def _value(name: str, figure: Interval, with_ends: bool) -> str:
    if figure["value"] is None:
        return "undefined"
    form = ".1%" if name.endswith("_share") else ",.1f" if abs(figure["value"]) >= 100 else ".4f"
    ends = with_ends and figure["low"] is not None
    return format(figure["value"], form) + (f" ({figure['low']:{form}} to {figure['high']:{form}})" if ends else "")
