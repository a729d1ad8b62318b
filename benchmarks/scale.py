"""Time and peak memory of the Spark jobs on a simulated log: ``python -m benchmarks.scale EVENTS FOLDER``.

There is a user per 20 events and an item per 100, and one item has a tenth of all events.
"""

import json
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa

TAILWISE = str(Path(sys.executable).with_name("tailwise"))
MEMORY = "--set=spark.memory=6g"


def watched(command: list[str]) -> tuple[float, float, float]:
    """Give a command's seconds, and the most gigabytes that it and its children held at once. Shared pages count once.

    The second peak leaves out mapped files, whose pages Linux takes back when memory is short.
    """
    started, peak, unmapped = time.perf_counter(), 0, 0
    process = psutil.Popen(command)
    while process.poll() is None:
        with suppress(psutil.Error, OSError):
            held = sum((_kibibytes(each.pid) for each in [process, *process.children(recursive=True)]), Counter[str]())
            peak, unmapped = max(peak, held["Pss"]), max(unmapped, held["Pss"] - held["Pss_File"])
        with suppress(psutil.TimeoutExpired):
            process.wait(2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, peak * 1024 / 1e9, unmapped * 1024 / 1e9


def _kibibytes(pid: int) -> Counter[str]:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
    return Counter({name.rstrip(":"): int(size) for name, size, _ in map(str.split, lines)})


def stages(folder: Path) -> dict[tuple[str, int], list[float]]:
    """The seconds of each task of each stage, from Spark's event logs."""
    tasks = defaultdict(list)
    for file in folder.rglob("events_*"):
        for line in pa.input_stream(file, compression="zstd").read().splitlines():
            if (event := json.loads(line))["Event"] == "SparkListenerTaskEnd":
                task = event["Task Info"]
                tasks[file.name, event["Stage ID"]].append((task["Finish Time"] - task["Launch Time"]) / 1000)
    return tasks


def simulated(folder: Path, events: int) -> Path:
    """Give the log of a shop for so many events, which is made unless it is there."""
    if not folder.exists():
        sizes = {"events": events, "users": events // 20, "items": events // 100}
        sizes |= {"blockbuster": 0.1, "shown_at_random": 1}
        settings = [f"--set=simulate.{key}={value}" for key, value in sizes.items()]
        subprocess.run([TAILWISE, "simulate", str(folder), MEMORY, *settings], check=True)
    return folder / "log/train"


def main(events: int, folder: Path) -> None:
    log = simulated(folder / "shop", events)
    rows = ["| Job | Seconds | Peak GB | Slowest task, s |", "|---|---|---|---|"]
    for job in (["ingest", str(log)], ["popularity"], ["propensities"], ["shards"]):
        logs = folder / "spark" / job[0]
        logs.mkdir(parents=True)
        logged = ["--set=spark.conf.spark.eventLog.enabled=true", f"--set=spark.conf.spark.eventLog.dir={logs}"]
        seconds, peak, _ = watched([TAILWISE, *job, "--lake", str(folder / "lake"), MEMORY, *logged])
        rows.append(f"| {job[0]} | {seconds:.0f} | {peak:.1f} | {max(map(max, stages(logs).values())):.0f} |")
    print("\n".join(rows), flush=True)


if __name__ == "__main__":
    main(int(float(sys.argv[1])), Path(sys.argv[2]).resolve())
