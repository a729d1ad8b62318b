"""Time to a first result: ``python -m benchmarks.overhead DATA PEERS_PYTHON``."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.scale import TAILWISE
from benchmarks.workloads import seconds, spread

_PRESET = "--preset=paper-protocol"
"""One training of SASRec with DCR, and no final fit."""

_READ = """
import sys, pandas as pd
events = pd.read_csv(sys.argv[1], sep="\\t", names=["user_id", "item_id", "rating", "timestamp"])
"""
_OURS = """
import tailwise
als = {"factors": 64, "iterations": 15}
lists = tailwise.fit(events, {"model": {"backbone": "als", "method": "none", "als": als}}).recommend_all(10)
"""
_RECTOOLS = """
from implicit.als import AlternatingLeastSquares
from rectools.dataset import Dataset
from rectools.models import ImplicitALSWrapperModel
from threadpoolctl import threadpool_limits
threadpool_limits(1, "blas")  # as implicit advises
data = Dataset.construct(events.assign(weight=1.0, datetime=pd.to_datetime(events.timestamp, unit="s")))
model = ImplicitALSWrapperModel(AlternatingLeastSquares(64, iterations=15)).fit(data)
lists = model.recommend(events.user_id.unique(), data, 10, filter_viewed=True)
"""
_NO_TORCH = """
class Absent:
    def find_spec(self, name, *_):
        if name in ("torch", "pytorch_lightning"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
"""
"""As if RecTools had been installed without its extra for neural models."""


def run(log: Path, lake: str, *options: str) -> tuple[float, list[float], list[dict[str, Any]]]:
    """Run the command. Give its seconds, the moment at which it showed each epoch, and its learning curve."""
    command, started = [TAILWISE, "run", str(log), "--lake", lake, *options], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        shown = [time.perf_counter() for line in process.stderr or () if ": epoch " in line]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    card = json.loads(next(Path(lake).glob("models/*/model.json")).read_text())
    return time.perf_counter() - started, shown, card["curve"]


def timed(*command: object) -> float:
    return seconds(lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True))


def frame(options: argparse.Namespace) -> None:
    log, whole = options.data / "ml-100k/u.data", "assert len(lists) == 9430"
    sides = {"Tailwise": (sys.executable, _OURS), "RecTools": (options.peers, _RECTOOLS)}
    sides["RecTools without torch"] = options.peers, _NO_TORCH + _RECTOOLS
    rounds = [[timed(python, "-c", _READ + work + whole, log) for python, work in sides.values()] for _ in range(4)]
    for name, times in zip(sides, zip(*rounds[1:], strict=True), strict=True):  # the first fills the caches
        print(f"A frame to lists with ALS, {name}: {spread(times)} s")


def command(options: argparse.Namespace) -> None:
    print(f"--help: {spread([timed(TAILWISE, '--help') for _ in range(5)])} s")
    with tempfile.TemporaryDirectory() as lake:
        total, _, curve = run(options.data / "ml-100k/u.data", lake, "--set=train.epochs=3", _PRESET)
    print(f"ML-100K, all but the epochs: {total - sum(epoch['seconds'] for epoch in curve):.0f} s")


def demo(_: argparse.Namespace) -> None:
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            print(f"The demo on {workers}: {timed(TAILWISE, 'demo', folder, f'--set=train.workers={workers}'):.0f} s")


def epochs(options: argparse.Namespace) -> None:
    settings = "--set=model.method=none", "--set=model.max_len=200", "--set=train.epochs=11"
    with tempfile.TemporaryDirectory() as lake:
        (_, shown, curve), (again, _, _) = (
            run(options.data / "ml-1m/ml-1m.txt", lake, _PRESET, *settings) for _ in range(2)
        )
    steps = sum(epoch["seconds"] - epoch["validation_seconds"] for epoch in curve[1:])
    validation = sum(epoch["validation_seconds"] for epoch in curve[1:])
    added = (shown[-1] - shown[0]) / steps - 1
    print(f"ML-1M: validation and checkpoints add {added:.0%}; validation alone {validation / steps:.0%}")
    print(f"The same run again, with nothing to do: {again:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (frame, command, demo, epochs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute(), help="the folder of data sets")
    parser.add_argument("peers", nargs="?", default=".peers/bin/python", help="a Python with benchmarks/peers.txt")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    given = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    for asked in given.parts:
        parts[asked](given)
