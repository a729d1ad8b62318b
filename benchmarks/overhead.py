"""What the command adds to the training itself: ``python -m benchmarks.overhead DATA``."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.scale import TAILWISE
from benchmarks.workloads import seconds, spread

_PRESET = "--preset=paper-protocol"
"""One training of SASRec with DCR: no search, and no final fit."""


def run(log: Path, lake: str, *options: str) -> tuple[float, list[float], list[dict[str, Any]]]:
    """The command's seconds, the moment at which it showed each epoch, and its learning curve."""
    command, started = [TAILWISE, "run", str(log), "--lake", lake, _PRESET, *options], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        shown = [time.perf_counter() for line in process.stderr or () if ": epoch " in line]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    card = json.loads(next(Path(lake).glob("models/*/model.json")).read_text())
    return time.perf_counter() - started, shown, card["curve"]


def main(data: Path) -> None:
    helps = [seconds(lambda: subprocess.check_output([TAILWISE, "--help"])) for _ in range(5)]
    print(f"--help: {spread(helps)} s")
    with tempfile.TemporaryDirectory() as lake:
        (first, _, curve), (again, _, _) = (
            run(data / "ml-100k/u.data", lake, "--set=train.epochs=3") for _ in range(2)
        )
    print(
        f"ML-100K, all but the epochs: {first - sum(epoch['seconds'] for epoch in curve):.0f} s; rerun: {again:.1f} s"
    )
    with tempfile.TemporaryDirectory() as lake:
        options = "--set=model.method=none", "--set=model.max_len=200", "--set=train.epochs=11"
        _, shown, curve = run(data / "ml-1m/ml-1m.txt", lake, *options)
    steps = sum(epoch["seconds"] - epoch["validation_seconds"] for epoch in curve[1:])
    validation = sum(epoch["validation_seconds"] for epoch in curve[1:])
    added = (shown[-1] - shown[0]) / steps - 1
    print(f"ML-1M: validation, checkpoints and Ray add {added:.0%}; validation alone {validation / steps:.0%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
