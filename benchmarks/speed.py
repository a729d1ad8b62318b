"""Tailwise beside its peers: ``python -m benchmarks.speed DATA PEERS_PYTHON``. ``make bench`` sets that up."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.ours import workloads
from benchmarks.workloads import THREADS, seconds, spread

ROUNDS = 3
RATIOS = [
    ("rectools/sasrec/ml-1m", "tailwise/sasrec/ml-1m"),
    ("rectools/sasrec/games", "tailwise/sasrec/games"),
    ("tailwise/dcr/ml-1m", "tailwise/sasrec/ml-1m"),
    ("tailwise/dcr/games", "tailwise/sasrec/games"),
    ("rectools/top/games", "tailwise/sasrec-top/games"),
    ("tailwise/dcr-top/games", "tailwise/sasrec-top/games"),
    ("recbole/bpr/ml-1m", "tailwise/bpr/ml-1m"),
    ("implicit/bpr/ml-1m", "tailwise/bpr/ml-1m"),
]


def main(data: Path, peers_python: str) -> None:
    torch.set_num_threads(THREADS)
    times = {name: [seconds(work) for _ in range(ROUNDS)] for name, work in workloads(data)}
    with tempfile.NamedTemporaryFile() as out:
        subprocess.run([peers_python, "-m", "benchmarks.peers", data, str(ROUNDS), out.name], check=True)
        times |= json.load(out)
    print("| A | Seconds | B | Seconds | A / B |\n|---|---|---|---|---|")
    for a, b in RATIOS:
        ratios = [x / y for x in times[a] for y in times[b]]
        print(f"| {a} | {spread(times[a])} | {b} | {spread(times[b])} | {spread(ratios)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
