"""One of the papers' tables: ``python -m benchmarks.reproduce TABLE DATA WORK``. The same command resumes it."""

import argparse
import fnmatch
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from benchmarks.papers import TABLES, Cell, Table
from tailwise.jobs.analysis.comparison.contest import against
from tailwise.jobs.analysis.comparison.lake_judge import stored_evidence
from tailwise.jobs.cli.options import Common, Task
from tailwise.jobs.cli.session import execute
from tailwise.jobs.config import load_config
from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.evaluate import evaluate, figure
from tailwise.jobs.evaluation.results import EvaluateResult
from tailwise.jobs.lake import LakeStore, Record, runs
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.training.train import train_many
from tailwise.recmodels.evaluation.intervals import written
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.training.progress import stored_curve


def with_validation(coat: Path, folder: Path) -> Path:
    """Coat has no validation set. A fifth of its training rows become one, so that its test set stays whole."""
    if not (folder / "test.txt").exists():
        folder.mkdir(parents=True, exist_ok=True)
        train, test = (np.loadtxt(coat / f"{part}.txt", dtype=int) for part in ("train", "test"))
        held = np.random.default_rng(0).random(len(train)) < 0.2
        for part, rows in {"train": train[~held], "validation": train[held], "test": test}.items():
            np.savetxt(folder / f"{part}.txt", rows, "%d")
    return folder


def rows(context: Context, table: Table, cells: list[Cell], options: argparse.Namespace) -> Iterator[str]:
    """Of one data set."""
    name, data = cells[0].data, table.data[cells[0].data]
    log = options.data / data.path
    if not log.exists():
        context.terminal.say(f"{name} is left out: there is no {log}")
        return
    seeds = range(options.seeds or table.seeds)
    configs = [
        load_config(data.preset, None, [*cell.settings, f"seed={seed}", *options.set])
        for cell in cells
        for seed in seeds
    ]
    context = replace(context, lake=LakeStore.at(options.work / name), config=configs[0])
    list(prepare(context, str(with_validation(log, options.work / "coat-files") if name == "coat" else log)))
    done = iter(zip(configs, train_many(context, configs), strict=True))
    evaluated = {}
    for cell in cells:
        evaluated[cell] = results = [
            evaluate(replace(context, config=config), run_id) for _, (config, run_id) in zip(seeds, done, strict=False)
        ]
        means = [_mean([figure(result, "test", *key) for result in results]) for key in table.figures.values()]
        outcomes = [runs.finished_run(context.lake, result["run_id"], str(cell)) for result in results]
        paper = table.paper(cell)
        about = _chosen(outcomes), _overlap(context.lake, outcomes)
        yield " | ".join(["", str(cell), f"{paper:.4f}" if paper else "", *means, *about, ""]).strip()
    for cell in (cell for cell in cells if cell.method == "dcr"):
        rivals = [other for other in cells if other.backbone == cell.backbone and not other.method.startswith("dcr")]
        if rivals:
            yield _against_the_best(context.lake, table, cell, {other: evaluated[other] for other in (cell, *rivals)})


def _against_the_best(lake: LakeStore, table: Table, cell: Cell, evaluated: dict[Cell, list[EvaluateResult]]) -> str:
    """Test a method against its best rival: over users, and with several seeds by the paper's one-tailed t-test."""
    candidates, weighting, metric, k = next(iter(table.figures.values()))
    wanted = TypeAdapter(Selection).validate_python({"metric": metric, "k": k, "candidates": candidates})
    tested = {
        each: [stored_evidence(lake, seed["run_id"], wanted) for seed in results] for each, results in evaluated.items()
    }
    own = tested.pop(cell)
    best = max(tested, key=lambda each: np.mean([seed.figures[weighting].value for seed in tested[each]]))
    found = against(own, tested[best])[weighting]
    one_tailed = found["p"] and (found["p"] / 2 if found["change"]["value"] > 0 else 1 - found["p"] / 2)
    p = f", p = {one_tailed:.3f}" if one_tailed else ""
    return f"| {cell} against {best.method} | | {written(found['change'])}{p} |"


def _overlap(lake: LakeStore, outcomes: list[Record]) -> str:
    """Give DCR's orthogonality: the mean absolute cosine of an item's two vectors, in the chosen epoch."""
    found = [stored_curve(lake.model(run["run_id"]))[run["best_epoch"] - 1].terms.get("overlap") for run in outcomes]
    return "" if None in found else _mean(found)


def _mean(values: list[float | None]) -> str:
    found = np.array(values, dtype=float)
    return f"{found.mean():.4f}" + (f" ± {found.std(ddof=1):.4f}" if len(found) > 1 else "")


def _chosen(outcomes: list[Record]) -> str:
    return ", ".join(
        f"{run['best_epoch']}/{run['epochs']}" + f" at {run['knob']:g}" * bool(run["knob"]) for run in outcomes
    )


def main(context: Context, options: argparse.Namespace) -> list[tuple[str, Record]]:
    table = TABLES[options.table]
    cells = [cell for cell in table.cells() if any(fnmatch.fnmatch(str(cell), only) for only in options.only)]
    headings = ["Cell", "Paper", *table.figures, "Epoch and knob", "Overlap"]
    context.terminal.out.out(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for _, of_data in groupby(cells, lambda cell: cell.data):
        for row in rows(context, table, list(of_data), options):
            context.terminal.out.out(row)
    return []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("work", type=Path, help="a folder for the lakes")
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="DATA/BACKBONE/METHOD", help="cells, with wildcards"
    )
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    task = Task(lambda context: main(context, given), str(given.work), writes=False)
    sys.exit(execute(task, Common(sets=given.set)))
