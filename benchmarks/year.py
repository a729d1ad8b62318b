"""A year of small nights, each a `run --publish` and a `clean`: ``python -m benchmarks.year FOLDER [NIGHTS]``.

It runs itself under Debian's ``faketime``, and moves the clock of Python and of the JVM on by a day each night. The
nights share one Spark. The shop's users and items stay the same, so only the events themselves should grow.
Run again on its folder, it goes on from the last night.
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
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.operations.clean import clean
from tailwise.jobs.progress import Progress
from tailwise.jobs.run import run

SETTINGS = ["model.backbone=mf", "model.method=none", "model.width=8", "train.epochs=1", "train.warm_start=true"]
SETTINGS += ["shards.at_least=1", "clean.keep_runs=3", "gate.popular_loss=null", "gate.accuracy_loss=1"]
SETTINGS += ["exclude_seen=false"]  # or in the end no user has anything left to take
SETTINGS += ["gate.bias_rise=null", "spark.memory=2g", "spark.conf.spark.network.timeout=1000d"]
# These cut Spark's fixed cost, which would hide a growth of ours.
_SPARK = ["sql.codegen.factoryMode=NO_CODEGEN", "sql.codegen.cache.maxEntries=9999", "sql.adaptive.enabled=false"]
_SPARK += ["sql.shuffle.partitions=1", "driver.extraJavaOptions=-XX:+UseParallelGC", "log.level=ERROR"]
SETTINGS += [f"spark.conf.spark.{each}" for each in _SPARK]
_DAY, _EVENTS, _SHOWN = 86_400, 100, 10


class _OneSpark(Engines):
    def stop_spark(self) -> None:
        """Leave it running for the next night."""


def under_faketime(clock: Path) -> None:
    if not clock.exists():
        clock.parent.mkdir(parents=True)
        clock.write_text("+1d")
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


def _megabytes(paths: set[Path]) -> float:
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6


def main(folder: Path, nights: int) -> None:
    if "FAKETIME_TIMESTAMP_FILE" not in os.environ:
        under_faketime(folder / "clock")
    time.sleep = partial(select.select, [], [], [])  # type: ignore[assignment]  # faketime breaks Python's own
    config, lake = load_config(settings=SETTINGS), LakeStore.at(folder / "lake")
    print(heading("Night", "`run`, s", "`clean`, s", "Files and folders", "MB", "In Delta's logs", "MB"), flush=True)
    seconds, earlier = [], set(lake.root.rglob("*"))
    with _OneSpark(config) as engines:
        context = Context(config, lake, engines, Progress())
        for night in range(int((folder / "clock").read_text().strip("+d")), nights + 1):
            (folder / "clock.new").write_text(f"+{night}d")
            (folder / "clock.new").replace(folder / "clock")
            time.sleep(1.1)  # until every process has read it
            if not (file := folder / "log" / f"{night:04}.csv").exists():
                deliver(file, np.random.default_rng(night))
            started = time.monotonic()
            dict(run(context, str(folder / "log"), publishes=True))
            ran = time.monotonic()
            clean(context)
            seconds.append((ran - started, time.monotonic() - ran))
            files = set(lake.root.rglob("*"))
            for file in files - earlier:  # the kernel's clock has not moved
                os.utime(file, (time.time(), time.time()))
            earlier = files
            if night % _SHOWN == 0 or night == nights:
                logs = {file for file in files if "_delta_log" in file.parts}
                sizes = [(len(own), _megabytes(own)) for own in (files - logs, logs)]
                cells = [f"{each:.1f}" for each in np.median(seconds[-_SHOWN:], axis=0)]
                print(row(str(night), *cells, *(f"{number:,} | {size:.1f}" for number, size in sizes)), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 365)
