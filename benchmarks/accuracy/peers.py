"""The peers' learning curves: ``python -m benchmarks.accuracy.peers DATA WORK``, in their own environment."""

import sys
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix

from benchmarks.accuracy.curves import PARTS, Ints, Split, follow
from benchmarks.peers import rectools_dataset, rectools_sasrec
from benchmarks.workloads import BPR, TOP

_EVERY = 3
"""RecTools' epochs between two looks at validation."""


def rectools(split: Split, file: Path) -> None:
    """Train SASRec with RecTools' default loss, the full softmax."""
    torch.manual_seed(0)
    datasets, marks = {part: rectools_dataset(*split.before(part)) for part in PARTS}, []
    users = np.unique(split.before("test")[0])
    model = rectools_sasrec("ml-1m", _EVERY, lambda *_: marks.append(time.process_time()), lr=0.005)

    def train() -> float:
        marks.clear()
        model.fit_partial(datasets["validation"], _EVERY, _EVERY)
        return float(np.diff(marks)[::2].sum())

    def lists(part: str) -> Ints:
        rows = model.recommend(users, datasets[part], TOP, filter_viewed=True, on_unsupported_targets="ignore")
        return rows.sort_values(["user_id", "rank"])["item_id"].to_numpy().reshape(-1, TOP)

    follow(split, file, train, lists, _EVERY, most=30)


def implicit(split: Split, file: Path, rate: float, decay: float) -> None:
    seen = {part: csr_matrix((np.ones(len(split.before(part)[0]), np.float32), split.before(part))) for part in PARTS}
    model = BayesianPersonalizedRanking(BPR["width"], rate, decay, iterations=5, num_threads=1)

    def train() -> float:
        epochs: list[float] = []
        model.fit(seen["validation"], show_progress=False, callback=lambda _, elapsed, *__: epochs.append(elapsed))
        return sum(epochs)

    def lists(part: str) -> Ints:
        return model.recommend(np.arange(seen[part].shape[0]), seen[part], TOP)[0]

    follow(split, file, train, lists, model.iterations, most=300)


if __name__ == "__main__":
    data, work = map(Path, sys.argv[1:])
    torch.set_num_threads(1)
    work.mkdir(parents=True, exist_ok=True)
    peers = {"rectools": rectools}
    for rate, decay in product((0.01, 0.05), (0.001, 0.01)):
        peers[f"implicit-{rate}-{decay}"] = partial(implicit, rate=rate, decay=decay)
    for name, peer in peers.items():
        if not (file := work / f"{name}.jsonl").exists():
            peer(Split(data), file)
