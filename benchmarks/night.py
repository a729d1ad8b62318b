"""A whole `run`, and the next night's with 1% more events: ``python -m benchmarks.night EVENTS FOLDER [KEY=VALUE …]``.

The log is that of ``benchmarks.scale``, which may have left it in FOLDER.
"""

import json
import sys
from pathlib import Path

import pyarrow as pa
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


def next_day(folder: Path, events: int) -> Path:
    """Give a hundredth as many events of the same users and items, in the hundredth of the log's span after it."""
    if not (file := folder / "next-day.parquet").exists():
        rows = pq.read_table(
            simulated(folder / "next", events, f"--set=simulate.events={events // 100}", "--set=seed=1")
        )
        times = rows["event_time"].to_numpy()
        times = times.min() + (times.max() - times.min()) * 1.001 + (times - times.min()) / 100
        pq.write_table(rows.drop_columns("event_time").append_column("event_time", pa.array(times)), file)
    return file


def main(events: int, folder: Path, further: list[str]) -> None:
    settings = [*SETTINGS, f"evaluate.user_share={min(1, 20 * _EVALUATED_USERS / events)}", *further]
    lake, found = folder / "nightly", []
    for log in [simulated(folder / "shop", events), next_day(folder, events)]:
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
