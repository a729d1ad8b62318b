"""A whole `run`, and the next night's with 1% more events: ``python -m benchmarks.night EVENTS FOLDER [KEY=VALUE …]``.

The log is that of ``benchmarks.scale``, which may have left it in FOLDER. The next night writes no lists.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from benchmarks.chooser.bench import heading, row
from benchmarks.scale import MEMORY, TAILWISE, simulated, watched
from tailwise.jobs.lake import LakeStore
from tailwise.recmodels.training.progress import stored_curve

SETTINGS = [
    *("model.backbone=sasrec", "model.method=none", "model.loss=sampled_softmax", "model.sampler=mixed"),
    "model.log_q=false",
    *("train.epochs=1", "train.batch_size=1024", "train.learning_rate=0.003", "train.validation_share=0.25"),
    *("train.workers=2", "train.refit=false", "train.warm_start=true", "train.replay=0.02"),
]
_JOBS = ("ingest", "popularity", "propensities", "shards", "train", "evaluate", "recommend")
_EVALUATED_USERS = 4_000


def next_day(shop: Path) -> Path:
    """Repeat the last hundredth of the shop's time after its end, with each item passed on to a user of like taste."""
    log, file = ds.dataset(shop / "log/train"), shop / "next-day.parquet"
    first, last = (moment.as_py() for moment in pc.min_max(log.to_table(["event_time"])["event_time"]).values())
    span = (last - first) / 100
    rows = log.to_table(filter=ds.field("event_time") > last - span)
    rows = rows.join(pq.read_table(shop / "truth/users"), "user_id").sort_by("taste").to_pandas()
    rows = rows.assign(item_id=np.roll(rows.item_id, 1), event_time=rows.event_time + span)
    rows[log.schema.names].to_parquet(file, index=False)
    return file


def recorded(lake: LakeStore) -> Counter[str]:
    """Add up the seconds of each job that has run in a lake."""
    seconds = Counter[str]()
    for step in lake.records("steps"):
        seconds[step["job"]] += step["seconds"] or 0
    for run in lake.records("runs", status="done"):
        seconds["train"] += sum(epoch.seconds for epoch in stored_curve(lake.model(run["run_id"])))
    return seconds


def main(events: int, folder: Path, further: list[str]) -> None:
    settings = [*SETTINGS, f"evaluate.user_share={min(1, 20 * _EVALUATED_USERS / events)}", *further]
    lake = folder / "nightly"
    options = ["--lake", str(lake), MEMORY, *(f"--set={each}" for each in settings)]

    def night(*commands: list[str]) -> dict[str, float]:
        before = recorded(LakeStore.at(lake))
        seconds, peaks = zip(*(watched([TAILWISE, *command, *options]) for command in commands), strict=True)
        jobs = recorded(LakeStore.at(lake)) - before
        found = {job: jobs[job] for job in _JOBS} | {"All but the lists": sum(seconds) - jobs["recommend"]}
        found |= {"All": sum(seconds), "Peak GB": max(peaks)}
        print(found, file=sys.stderr, flush=True)
        return found

    first = night(["run", str(simulated(folder / "shop", events))])
    second = night(["prepare", str(next_day(folder / "shop"))], ["train"], ["evaluate"])
    print(heading("Seconds", "First night", "Next night", "Share"))
    for name, took in first.items():
        print(row(name, f"{took:,.1f}", f"{second[name]:,.1f}", f"{second[name] / took:.0%}"))


if __name__ == "__main__":
    main(int(float(sys.argv[1])), Path(sys.argv[2]).resolve(), sys.argv[3:])
