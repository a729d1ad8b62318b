"""The tables of docs/results.md: ``python -m benchmarks.first_run DATA WORK PEERS_PYTHON``. It resumes."""

import argparse
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.first_run import ours, score, spreading
from benchmarks.first_run.logs import LOGS

SIMPLE = ("trend", "history", "neighbours")
RIVALS = (*SIMPLE, "ALS", "EASE", "SASRec", "prototype")
SOURCES = ("neighbours", "follows", "als", "iid", "dcr")
NAMED = {
    "dcr": ["--set=model.method=dcr"],
    "recommended": ["--preset=recommended"],
    "recommended-unordered": ["--preset=recommended-unordered"],
}
NAMED_LOGS, REPEATED_LOGS = ("digital-music", "u.data"), ("online-retail", "complete-journey")
FITTED_LOGS = ("u.data", "ml-1m-timed")


@dataclass(frozen=True, eq=False)
class Case:
    """One log, cut in two, with the folder of all lists for it."""

    folder: Path
    given: pd.DataFrame
    hidden: pd.DataFrame

    def rival(self, name: str, job: str) -> pd.DataFrame | None:
        """A rival's lists of ``new`` items, of ``all``, or ``mixed`` with at most three repeats, if it has any."""
        if not (self.folder / f"{name}.all.csv").exists():
            return None
        if job == "mixed":
            return score.mixed(self.rival(name, "all"), self.rival(name, "new"), self.given)
        return pd.read_csv(self.folder / f"{name}.{job}.csv", dtype={"user": str, "item": str})

    def at(self, knob: float, exclude_seen: bool | str, penalty: bool = False) -> pd.DataFrame:
        run_id = shipped(self)[1]["train"]["run_id"]
        return ours.at_knob(self.folder, run_id, self.given, self.hidden.user, exclude_seen, knob, penalty)


@cache
def shipped(case: Case) -> tuple[pd.DataFrame, dict]:
    lists, results = ours.run(case.folder, "auto", case.given, [])
    return lists[lists.user.isin(case.hidden.user)], results


def ratio(own: pd.Series, theirs: pd.Series) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(*score.ratio(own, theirs))


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def headings(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def against(cases: dict[str, Case], job: str, rivals: tuple[str, ...], lists: Callable[[Case], pd.DataFrame]) -> None:
    """Print NDCG@10 on one job, of each rival and of our ``lists``."""
    headings("Log", "Users", *rivals, "Tailwise", "Against the best")
    ratios = []
    for name, case in cases.items():
        targets = score.discoveries(case.hidden, case.given) if job == "new" else case.hidden
        theirs = {each: score.ndcg(own, targets) for each in rivals if (own := case.rival(each, job)) is not None}
        own, best = score.ndcg(lists(case), targets), max(theirs.values(), key=pd.Series.mean)
        figures = [theirs[each].mean() if each in theirs else "" for each in rivals]
        row(name, f"{len(own):,}", *figures, own.mean(), ratio(own, best))
        ratios.append(own.mean() / best.mean())
    print(f"\nGeometric mean of the ratios: {np.exp(np.log(ratios).mean()):.3f}")


def details(cases: dict[str, Case]) -> None:
    headings("Log", "Events", "Live hours", "Repeats", "Gini, items listed", "Reported", "Seconds", "GB")
    for name, case in cases.items():
        lists, results = shipped(case)
        spread = f"{score.gini(lists, case.given):.3f}, {lists.item.nunique():,}"
        hours, repeats = results["auto"]["settings"]["train"]["live_hours"], score.is_repeat(lists, case.given).mean()
        reported = results["evaluate"]["headline"]["test"]["model"]["accuracy"]
        cost = f"{results['seconds']:.0f}", f"{results['gigabytes']:.1f}"
        row(name, f"{len(case.given):,}", f"{hours:,g}", f"{repeats:.0%}", spread, reported, *cost)
    headings("Log", "Ranker", *SOURCES)
    for name, case in cases.items():
        account = shipped(case)[1]["train"]["account"]
        cells = {
            each["source"]: (f"{each['gain']['value']:+.1%}" if each["gain"] else "") + ", dropped" * (not each["kept"])
            for each in account["sources"]
        }
        row(name, account["rankers"]["discoveries"], *(cells[each] for each in SOURCES))


def with_named_models(cases: dict[str, Case]) -> None:
    """These are not timed, and get one core each, so that their weights do not depend on the machine's size."""
    headings("Log", "Setting", "NDCG@10", "Against the bestsellers", "Against the trend", "Gini")
    for name in filter(cases.__contains__, NAMED_LOGS):
        case = cases[name]
        popular = [score.ndcg(case.rival(each, "all"), case.hidden) for each in ("bestsellers", "trend")]
        for setting, arguments in NAMED.items():
            lists, _ = ours.run(case.folder, setting, case.given, [*arguments, "--set=ray.cpus=1"])
            own, gini = score.ndcg(lists, case.hidden), score.gini(lists, case.given)
            row(name, setting, own.mean(), *(ratio(own, each) for each in popular), f"{gini:.3f}")


def with_no_settings(cases: dict[str, Case]) -> None:
    against(cases, "new", RIVALS, lambda case: case.at(0, True))
    if repeated := {name: cases[name] for name in REPEATED_LOGS if name in cases}:
        against(repeated, "all", RIVALS, lambda case: case.at(0, False))
    against(cases, "mixed", SIMPLE, lambda case: shipped(case)[0])
    details(cases)


def with_spreading(cases: dict[str, Case]) -> None:
    """Print the tables on spreading: of the lists as shipped, and of discoveries alone."""
    for alone in (False, True):
        headings("Log", "Strength", *spreading.HEADINGS)
        counted = []
        for name, case in cases.items():
            lists, results = shipped(case)
            knob, policy = results["train"]["knob"], alone or results["auto"]["settings"]["exclude_seen"]
            targets = score.discoveries(case.hidden, case.given) if alone else case.hidden
            penalised = [case.at(tau, policy, penalty=True) for tau in spreading.TAUS]
            found = spreading.spread(
                case.at(0, policy), case.at(knob, True) if alone else lists, penalised, case.given, targets
            )
            row(name, f"{knob:g}", *found.cells)
            counted += [found] * (found.hits >= spreading.FEWEST_HITS)
        items, rival = (
            np.exp(np.log([getattr(own, name) for own in counted]).mean()) for name in ("items", "by_penalty")
        )
        gini = np.mean([own.gini for own in counted])
        print(
            f"\nOn {len(counted)} logs: items hit × {items:.2f}, and under the penalty × {rival:.2f}; Gini {gini:+.3f}"
        )


def fits(cases: dict[str, Case]) -> None:
    headings("Log", "Events", "Seconds of fit")
    for name in filter(cases.__contains__, FITTED_LOGS):
        row(name, f"{len(cases[name].given):,}", f"{ours.fit_seconds(cases[name].folder, cases[name].given):.0f}")


STEPS = {"default": with_no_settings, "spreading": with_spreading, "fit": fits, "named": with_named_models}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("work", type=Path, help="a folder for the lists and the lakes")
    parser.add_argument("peers", type=Path, help="the Python of an environment with benchmarks/peers.txt")
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--steps", nargs="+", choices=["rivals", *STEPS], default=["rivals", *STEPS])
    parser.add_argument("--prototype", type=Path, help="a script of another two-stage model; see plain_rivals.py")
    options = parser.parse_args()
    if "rivals" in options.steps:
        command = [options.peers, "-m", "benchmarks.first_run.rivals", options.data, options.work, "--logs"]
        subprocess.run(
            [*command, *options.logs, *["--prototype", options.prototype] * bool(options.prototype)], check=True
        )
    cut = {name: Case(options.work / name, *LOGS[name].cut(LOGS[name].read(options.data))) for name in options.logs}
    for step in filter(STEPS.__contains__, options.steps):
        STEPS[step](cut)
