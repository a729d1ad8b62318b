"""A year of small nights, each a `run --publish` and a `clean`: ``python -m benchmarks.year FOLDER [NIGHTS]``.

It runs itself under Debian's ``faketime``, and moves the clock of Python and of the JVM on by a day each night. The
nights share one Spark. The shop's users and items stay the same, so only the events themselves should grow.
"""

import os
import select
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.chooser.bench import heading, row
from tailwise.jobs.config import load_config
from tailwise.jobs.context import Context
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.lake import Lake
from tailwise.jobs.operations.clean import clean
from tailwise.jobs.progress import Progress
from tailwise.jobs.run import run

SETTINGS = ["model.backbone=mf", "model.method=none", "model.width=8", "train.epochs=1", "train.warm_start=true"]
SETTINGS += ["shards.at_least=1", "clean.keep_runs=3", "gate.popular_loss=null", "gate.accuracy_loss=null"]
SETTINGS += ["gate.bias_rise=null", "spark.memory=2g", "spark.conf.spark.network.timeout=1000d"]
_DAY, _EVENTS, _SHOWN = 86_400, 100, 10


class _OneSpark(Engines):
    def stop_spark(self) -> None:
        """Leave it running for the next night."""


def under_faketime(clock: Path) -> None:
    clock.parent.mkdir(parents=True)
    clock.write_text("+0d")
    library = str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")))
    own = {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": str(clock), "FAKETIME_CACHE_DURATION": "1"}
    own |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0", "NO_FAKE_STAT": "1"}
    os.execve(sys.executable, sys.orig_argv, os.environ | own | {"FAKE_UTIME": "0"})


def deliver(file: Path, rng: np.random.Generator) -> None:
    users, start = rng.integers(100, size=_EVENTS), int(time.time()) - _DAY
    items = (25 * rng.random(_EVENTS) ** 2).astype(int) * 8 + users % 8
    lines = (f"u{user},i{item},{start + n}\n" for n, (user, item) in enumerate(zip(users, items, strict=True)))
    file.parent.mkdir(exist_ok=True)
    file.write_text("user,item,time\n" + "".join(lines))


def main(folder: Path, nights: int) -> None:
    if "FAKETIME_TIMESTAMP_FILE" not in os.environ:
        under_faketime(folder / "clock")
    time.sleep = partial(select.select, [], [], [])  # type: ignore[assignment]  # faketime breaks Python's own
    config, lake, rng = load_config(settings=SETTINGS), Lake.at(folder / "lake"), np.random.default_rng(0)
    print(heading("Night", "`run`, s", "`clean`, s", "Data files", "MB", "Log files", "MB"), flush=True)
    seconds, earlier = [], set[Path]()
    with _OneSpark(config) as engines:
        context = Context(config, lake, engines, Progress())
        for night in range(1, nights + 1):
            (folder / "clock.new").write_text(f"+{night}d")
            (folder / "clock.new").replace(folder / "clock")
            time.sleep(1.1)  # until every process has read it
            deliver(folder / "log" / f"{night:04}.csv", rng)
            started = time.monotonic()
            dict(run(context, str(folder / "log"), publishes=True))
            ran = time.monotonic()
            clean(context)
            seconds.append((ran - started, time.monotonic() - ran))
            files = {file for file in lake.root.rglob("*") if file.is_file()}
            for file in files - earlier:  # the kernel's clock has not moved
                os.utime(file, (time.time(), time.time()))
            earlier = files
            if night % _SHOWN == 0 or night == nights:
                logs = {file for file in files if "_delta_log" in file.parts}
                sizes = [(len(own), sum(file.stat().st_size for file in own) / 1e6) for own in (files - logs, logs)]
                cells = [f"{each:.1f}" for each in np.median(seconds[-_SHOWN:], axis=0)]
                print(row(str(night), *cells, *(f"{number:,} | {size:.1f}" for number, size in sizes)), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 365)
