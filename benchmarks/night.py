"""A whole `run`, and the next night's with 1% more events: ``python -m benchmarks.night EVENTS FOLDER [KEY=VALUE …]``.

The log is that of ``benchmarks.scale``, which may have left it in FOLDER.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from benchmarks.chooser.bench import heading, row
from benchmarks.scale import MEMORY, TAILWISE, simulated, watched
from tailwise.jobs.lake import Lake

SETTINGS = [
    *("model.backbone=sasrec", "model.method=none", "model.loss=sampled_softmax", "model.sampler=mixed"),
    *("train.epochs=1", "train.batch_size=1024", "train.learning_rate=0.005", "train.validation_share=0.25"),
    *("train.warm_start=true", "train.replay=0.02"),
]
_EVALUATED_USERS = 10_000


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


def main(events: int, folder: Path, further: list[str]) -> None:
    settings = [*SETTINGS, f"evaluate.user_share={min(1, 20 * _EVALUATED_USERS / events)}", *further]
    lake, found = folder / "nightly", []
    for log in [simulated(folder / "shop", events), next_day(folder / "shop")]:
        command = [TAILWISE, "run", str(log), "--lake", str(lake), MEMORY, *(f"--set={each}" for each in settings)]
        seconds, peak = watched(command)
        night = max(Lake.at(lake).records("nights"), key=lambda night: night["finished_at"])
        jobs = json.loads(night["seconds"])
        found.append(jobs | {"All": seconds, "All but the lists": seconds - jobs["recommend"], "Peak GB": peak})
    print(heading("Seconds", "First night", "Next night", "Share"))
    for name, first in found[0].items():
        print(row(name, f"{first:,.1f}", f"{found[1][name]:,.1f}", f"{found[1][name] / first:.0%}"))


if __name__ == "__main__":
    main(int(float(sys.argv[1])), Path(sys.argv[2]).resolve(), sys.argv[3:])
