"""What one more day costs beside a hundred: ``python -m benchmarks.increment EVENTS NEW_FOLDER``.

There is a user per 20 events and an item per 100. Spark is started, and warmed on a tiny log, before any timing.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.jobs.cli.terminal import Terminal
from tailwise.jobs.config import load_config
from tailwise.jobs.context import Context
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.preparation.ingest import ingest

DAYS, START = 100, 1_700_006_400


def write_day(log: Path, day: int, events: int) -> None:
    rng, size = np.random.default_rng(day), events // DAYS
    rows = {
        "user": rng.integers(events // 20, size=size),
        "item": (events // 100 * rng.random(size) ** 3).astype(np.int64),
        "time": START + 86_400 * day + np.sort(rng.integers(86_400, size=size)),
    }
    log.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(rows), log / f"{day:03}.parquet")


def measure(engines: Engines, folder: Path, events: int) -> list[tuple[float, float]]:
    """For the rebuild and then the increment, the seconds of the ingest and of counting all items up to its day."""
    config = load_config(settings=["popularity.as_of=2030-01-01"])
    context, found = Context(config, LakeStore.at(folder / "lake"), engines, Terminal()), []
    for days in (range(DAYS), [DAYS]):
        for day in days:
            write_day(folder / "log", day, events)
        started = time.perf_counter()
        ingest(context, str(folder / "log"))
        ingested = time.perf_counter()
        Dataset(context).popularity()
        found.append((ingested - started, time.perf_counter() - ingested))
    return found


def main(events: int, folder: Path) -> None:
    with Engines(load_config(settings=["spark.memory=6g"])) as engines:
        engines.spark_for(10 * events)
        measure(engines, folder / "warm", 10_000)
        rebuild, increment = measure(engines, folder / "timed", events)
    print("| Work | Rebuild, s | 1% more, s | Share |\n|---|---|---|---|")
    for name, jobs in (("`ingest`, with the daily counts", 1), ("That and `popularity` as of the day", 2)):
        whole, more = sum(rebuild[:jobs]), sum(increment[:jobs])
        print(f"| {name} | {whole:.0f} | {more:.0f} | {more / whole:.1%} |")


if __name__ == "__main__":
    main(int(float(sys.argv[1])), Path(sys.argv[2]).resolve())
