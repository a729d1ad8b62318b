"""The split and the measure that both sides use. They need only NumPy."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.workloads import LOGS, TOP

Ints = NDArray[np.int64]
PARTS = {"validation": 2, "test": 1}
"""How far from the end of each history the part's event is."""
_PATIENCE = 4
"""Looks at validation without a gain before a curve ends."""


class Split:
    def __init__(self, data: Path) -> None:
        self._users, self._items = LOGS["ml-1m"].read(data)
        self._from_end = np.cumsum(np.bincount(self._users))[self._users] - np.arange(len(self._users))

    def before(self, part: str) -> tuple[Ints, Ints]:
        """Give the users and items of the events before a part's."""
        earlier = self._from_end > PARTS[part]
        return self._users[earlier], self._items[earlier]

    def ndcg(self, part: str, lists: Ints) -> float:
        """Judge all users' top lists, from which the earlier items have been left out."""
        hits = lists == self._items[self._from_end == PARTS[part], None]
        return float((hits / np.log2(np.arange(TOP) + 2)).sum(1).mean())


def follow(
    split: Split, file: Path, train: Callable[[], float], lists: Callable[[str], Ints], every: int, most: int
) -> None:
    """Write a learning curve of up to ``most`` epochs. ``train`` runs ``every`` more, and gives their seconds."""
    points, epoch, seconds, best = [], 0, 0.0, (0.0, 0)
    while epoch < min(most, best[1] + _PATIENCE * every):
        epoch, seconds = epoch + every, seconds + train()
        best = max(best, (validation := split.ndcg("validation", lists("validation")), epoch))
        test = split.ndcg("test", lists("test")) if best[1] == epoch else None
        points.append(json.dumps({"epoch": epoch, "seconds": seconds, "validation": validation, "test": test}))
        print(file.stem, points[-1], file=sys.stderr)
    file.write_text("".join(f"{point}\n" for point in points))
