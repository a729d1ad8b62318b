"""The table of docs/auto.md: ``python -m benchmarks.first_run DATA WORK PEERS_PYTHON``. The same command resumes it."""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
from deltalake import DeltaTable

from benchmarks.first_run import score
from benchmarks.first_run.logs import LOGS
from benchmarks.scale import TAILWISE

RIVALS = ("most-popular", "neighbours", "ALS", "EASE", "SASRec")
NAMED = {
    "dcr": ["--set=model.method=dcr"],
    "recommended": ["--preset=recommended"],
    "recommended-unordered": ["--preset=recommended-unordered"],
}
NAMED_LOGS = ("digital-music", "u.data")
Cuts = dict[str, tuple[pd.DataFrame, pd.DataFrame]]
"""For each log, its given and its hidden events."""


def tailwise(folder: Path, name: str, given: pd.DataFrame, arguments: list[str]) -> tuple[pd.DataFrame, dict]:
    """The lists and the results of one `tailwise run` on a new lake, with its seconds."""
    lake, saved = folder / f"lake-{name}", folder / f"tailwise-{name}.json"
    if not saved.exists():
        given.to_csv(log := folder / f"given-{name}.csv", index=False)
        columns = [f"--set=input.{role}={role}" for role in ("user", "item", "time")]
        fresh, started = not lake.exists(), time.perf_counter()
        command = [TAILWISE, "run", log, "--lake", lake, "--json", *columns, *arguments]
        results = json.loads(subprocess.check_output(command))
        saved.write_text(json.dumps(results | {"seconds": time.perf_counter() - started if fresh else np.nan}))
    lists = DeltaTable(lake / "recommendations").to_pandas().rename(columns={"user_id": "user", "item_id": "item"})
    return lists, json.loads(saved.read_text())


def rival(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / f"{name}.csv", dtype={"user": str, "item": str})


def ratio(ours: pd.Series, theirs: pd.Series) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(*score.ratio(ours, theirs))


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def headings(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def with_no_settings(cuts: Cuts, work: Path) -> None:
    ratios, details = [], []
    headings("Log", "Users judged", *RIVALS, "Tailwise", "Against the best")
    for name, (given, hidden) in cuts.items():
        lists, results = tailwise(work / name, "auto", given, [])
        others = {each: rival(work / name, each) for each in RIVALS if (work / name / f"{each}.csv").exists()}
        ours, theirs = score.ndcg(lists, hidden), {each: score.ndcg(own, hidden) for each, own in others.items()}
        best = max(theirs, key=lambda each: theirs[each].mean())
        figures = [theirs[each].mean() if each in theirs else "" for each in RIVALS]
        row(name, len(ours), *figures, ours.mean(), ratio(ours, theirs[best]))
        ratios.append(ours.mean() / theirs[best].mean())
        spreads = [f"{score.gini(own, given):.3f}, {own.item.nunique():,}" for own in (lists, others[best])]
        details.append((name, f"{len(given):,}", results["auto"]["model"], *spreads, f"{results['seconds']:.0f}"))
    print(f"\nGeometric mean of the ratios: {np.exp(np.log(ratios).mean()):.3f}")
    headings("Log", "Events given", "Chosen", "Gini, items listed", "The best rival's", "Seconds")
    for cells in details:
        row(*cells)


def with_named_models(cuts: Cuts, work: Path) -> None:
    """These are not timed, and get one core each, so that their weights do not depend on the machine's size."""
    headings("Log", "Setting", "NDCG@10", "Against the bestsellers", "Against tuned most-popular", "Gini")
    for name in filter(cuts.__contains__, NAMED_LOGS):
        given, hidden = cuts[name]
        popular = [score.ndcg(rival(work / name, each), hidden) for each in ("bestsellers", "most-popular")]
        for setting, arguments in NAMED.items():
            lists, _ = tailwise(work / name, setting, given, [*arguments, "--set=ray.cpus=1"])
            ours = score.ndcg(lists, hidden)
            row(name, setting, ours.mean(), *(ratio(ours, each) for each in popular), f"{score.gini(lists, given):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("work", type=Path, help="a folder for the lists and the lakes")
    parser.add_argument("peers", type=Path, help="the Python of an environment with benchmarks/peers.txt")
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    options = parser.parse_args()
    rivals = [options.peers, "-m", "benchmarks.first_run.rivals", options.data, options.work, *options.logs]
    subprocess.run(rivals, check=True)
    cut_logs = {name: LOGS[name].cut(LOGS[name].read(options.data)) for name in options.logs}
    with_no_settings(cut_logs, options.work)
    with_named_models(cut_logs, options.work)
