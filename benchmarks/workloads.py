"""The work that both sides of a comparison do. It needs only NumPy, so that the peers' environment can import it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

THREADS = 2
SASREC = {"width": 50, "blocks": 2, "batch": 128}
BPR = {"width": 64, "batch": 2048}
TOP = 10


@dataclass(frozen=True)
class Log:
    file: str
    max_len: int
    dropout: float

    def read(self, data: Path) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Users and items, numbered from 0. Rows are sorted by user and then by time."""
        rows = np.loadtxt(data / self.file, dtype=np.int64)
        return np.unique(rows[:, 0], return_inverse=True)[1], np.unique(rows[:, 1], return_inverse=True)[1]


LOGS = {"ml-1m": Log("ml-1m/ml-1m.txt", 200, 0.2), "games": Log("video-games/Video.txt", 50, 0.5)}


def spread(values: Sequence[float]) -> str:
    return f"{np.median(values):.2f} ({min(values):.2f}–{max(values):.2f})"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
