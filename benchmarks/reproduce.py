"""One of the papers' tables: ``python -m benchmarks.reproduce TABLE DATA WORK``. The same command resumes it."""

import argparse
import fnmatch
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.papers import TABLES, Cell, Table
from tailwise.jobs.cli.session import Request, execute
from tailwise.jobs.config import load_config
from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.evaluate import evaluate, figure
from tailwise.jobs.lake import Lake, Record, runs
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.training.many import train_many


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
    context = replace(context, lake=Lake.at(options.work / name), config=configs[0])
    list(prepare(context, str(with_validation(log, options.work / "coat-files") if name == "coat" else log)))
    done = iter(zip(configs, train_many(context, configs), strict=True))
    for cell in cells:
        results = [
            evaluate(replace(context, config=config), run_id) for _, (config, run_id) in zip(seeds, done, strict=False)
        ]
        means = [_mean([figure(result, "test", *key) for result in results]) for key in table.figures.values()]
        outcomes = [runs.finished_run(context.lake, result["run_id"], str(cell)) for result in results]
        paper = table.paper(cell)
        yield " | ".join(["", str(cell), f"{paper:.4f}" if paper else "", *means, _chosen(outcomes), ""]).strip()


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
    headings = ["Cell", "Paper", *table.figures, "Epoch and knob"]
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
    sys.exit(
        execute(
            Request(str(given.work), None, None, given.set, False, writes=False), lambda context: main(context, given)
        )
    )
