"""A `run` with no settings on copies of a real log: ``python -m benchmarks.night DATA FOLDER LOG COPIES [--next]``.

Each copy has users and items of its own, like a market of a large firm. So the lists should be as good as those of one
copy alone, by the hidden tenth. With ``--next``, a night with 1% more events follows, which is timed without its lists.
``--rebuild`` then also fits that night's model in full, and judges both models' lists by the rest of the hidden tenth.
``--workers N`` repeats the first night with so many training workers.
"""

import argparse
import json
from collections import Counter
from operator import itemgetter
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
from deltalake import DeltaTable

from benchmarks.chooser.bench import heading, row
from benchmarks.first_run import score
from benchmarks.first_run.logs import LOGS
from benchmarks.scale import TAILWISE, watched
from tailwise.jobs.lake import LakeStore
from tailwise.recmodels.training.progress import stored_curve

_JUDGED = 10
"""So many of the copies are scored."""
_LATER = ("Next night", []), ("Rebuilt", ["--set=seed=1"])
"""No run with another seed has been fitted in full, so none can be topped up."""


def copied(events: pd.DataFrame, copy: int) -> pd.DataFrame:
    """The copy's number ends each id, so that the order of the ids does not keep a copy's items together."""
    return events.assign(user=events.user + f"-{copy}", item=events.item + f"-{copy}")


def written(events: pd.DataFrame, copies: int, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for copy in range(copies):
        if not (file := folder / f"{copy}.parquet").exists():
            copied(events, copy).to_parquet(file, index=False)
    return folder


def recorded(lake: LakeStore) -> Counter[str]:
    """Add up the seconds of each job that has run in a lake. Of the fits, only the first is recorded."""
    seconds = Counter[str]()
    for step in lake.records("steps"):
        seconds[step["job"]] += step["seconds"] or 0
    for run in lake.records("runs", status="done"):
        seconds["first fit"] += sum(epoch.seconds for epoch in stored_curve(lake.model(run["run_id"])))
    return seconds


def listed(lake: Path) -> list[str]:
    """Give the runs that have lists, oldest first."""
    return [step["key"] for step in sorted(LakeStore.at(lake).step_rows("recommend"), key=itemgetter("finished_at"))]


def night(lake: Path, saved: Path, *commands: list[str]) -> dict[str, float]:
    """Time some commands, unless that has been done."""
    if not saved.exists():
        before = recorded(LakeStore.at(lake)) if lake.exists() else Counter[str]()
        seconds, *peaks = zip(*(watched([TAILWISE, *each, f"--lake={lake}"]) for each in commands), strict=True)
        memory = dict(zip(("peak GB", "peak GB, mapped files aside"), map(max, peaks), strict=True))
        jobs = recorded(LakeStore.at(lake)) - before
        saved.write_text(json.dumps(dict(jobs) | {"all": sum(seconds)} | memory))
    return json.loads(saved.read_text())


def accuracy(lake: Path, given: pd.DataFrame, hidden: pd.DataFrame, copies: int, run_id: str) -> dict[str, float]:
    """Score a run's lists on all hidden events and on the repeats, and its lists of discoveries on the others."""
    given, hidden = (pd.concat(copied(own, n) for n in range(min(copies, _JUDGED))) for own in (given, hidden))
    asked, names = pc.field("user_id").isin(hidden.user.unique().tolist()), {"user_id": "user", "item_id": "item"}
    asked &= pc.field("run_id") == run_id
    lists, new = (
        DeltaTable(lake / table).to_pyarrow_dataset().to_table(filter=wanted).to_pandas().rename(columns=names)
        for table, wanted in (("recommendations", asked), ("placements", asked & (pc.field("placement") == "discover")))
    )
    again = score.is_repeat(hidden, given)
    jobs = {"all": (lists, hidden), "discoveries": (new, hidden[~again]), "repeats": (lists, hidden[again])}
    found = {f"NDCG@10: {job}": score.ndcg(*own).mean() for job, own in jobs.items() if len(own[1])}
    return found | {"items hit in a copy": score.hits(lists, hidden).item.nunique() / min(copies, _JUDGED)}


def main(data: Path, folder: Path, name: str, copies: int, goes_on: bool, rebuilds: bool, workers: int) -> None:
    given, hidden = LOGS[name].cut(LOGS[name].read(data))
    columns = {}
    for count in (1, copies):
        own = folder / f"{name}-{count}"
        found = night(own / "lake", own / "first.json", ["run", str(written(given, count, own / "log"))])
        columns[f"{count} in all"] = found | accuracy(own / "lake", given, hidden, count, listed(own / "lake")[0])
    if workers > 1:
        lake, command = own / f"lake-{workers}", ["run", str(own / "log"), f"--set=train.workers={workers}"]
        found = night(lake, own / f"first-{workers}.json", command)
        columns[f"{workers} workers"] = found | accuracy(lake, given, hidden, copies, listed(lake)[0])
    if goes_on or rebuilds:
        lake, new = own / "lake", hidden[: len(given) // 100]
        more, later = written(new, copies, own / "more"), (pd.concat((given, new)), hidden[len(new) :])
        columns["Next night"] = night(lake, own / "next.json", ["prepare", str(more)], ["train"], ["evaluate"])
    for number, (name, settings) in enumerate(_LATER if rebuilds else (), start=1):
        night(lake, own / f"{name}.json", ["train", *settings], ["recommend", *settings])
        columns[name] = columns.get(name, {}) | accuracy(lake, *later, copies, listed(lake)[number])
    print(heading("Copies", *columns))
    for figure in dict.fromkeys(figure for own in columns.values() for figure in own):
        print(row(figure, *(f"{own[figure]:,.4g}" if figure in own else "" for own in columns.values())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("folder", type=Path, help="for the logs and the lakes; what is there already is not made again")
    parser.add_argument("log", choices=LOGS)
    parser.add_argument("copies", type=int)
    parser.add_argument("--next", action="store_true", help="also time the next night")
    parser.add_argument("--rebuild", action="store_true", help="also set its lists against those of a full fit")
    parser.add_argument("--workers", type=int, default=1, help="also run the first night with so many")
    asked = parser.parse_args()
    main(asked.data, asked.folder.resolve(), asked.log, asked.copies, asked.next, asked.rebuild, asked.workers)
