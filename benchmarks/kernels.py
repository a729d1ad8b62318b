"""What each compiled kernel gains: ``python -m benchmarks.kernels DATA``.

One kernel at a time gives way to its twin in torch. The two sides take turns, and the median of three counts.
"""

import sys
from collections.abc import Callable, Sequence
from itertools import count, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa

import tailwise
from benchmarks.chooser.bench import heading, row
from benchmarks.ours import Work, random_shard, sasrec, trainer_of, whole_log
from benchmarks.workloads import BPR, LOGS, THREADS, seconds
from tailwise.recmodels.compute.devices import use_threads
from tailwise.recmodels.retrieval.votes import PlainVotes
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.optimiser import Adam
from tailwise.recmodels.training.trainer import Trainer

_MF = ModelSettings(backbone="mf", method="none", loss="bpr", width=BPR["width"])


def _plain_encoder(trainer: Trainer) -> None:
    for module in trainer.model.modules():
        module.compiled = False


def _plain_bpr(trainer: Trainer) -> None:
    trainer._pairwise = False


def _plain_adam(trainer: Trainer) -> None:
    """BPR's kernel gives gradients by rows, which torch's dense Adam cannot take. So it goes with that."""
    trainer.optimiser = Adam(trainer.model, trainer.settings, compiled=False)
    trainer._pairwise &= len(trainer.optimiser.by_rows) > 1


def _steps(trainer: Trainer, most: int) -> Work:
    numbers = count(1)
    return lambda: trainer.train(islice(trainer.stream.epoch(next(numbers), trainer.device), most))


def _votes(data: Path) -> list[Work]:
    """Give the default model's lists for the users of ML-1M, with the kernel and without it."""
    users, items = LOGS["ml-1m"].read(data)
    events = pa.table({"user": users, "item": items})
    model = tailwise.fit(events, {"auto": {"minutes": 0.01}})
    plain = patch("tailwise.recmodels.retrieval.neighbours.CompiledVotes", PlainVotes)
    return [model.recommend_all, plain(model.recommend_all)]


def _compared(sides: Sequence[Work], steps: int) -> list[str]:
    on, off = 1000 / steps * np.median([list(map(seconds, sides)) for _ in range(4)][1:], axis=0)
    return [f"{on:.1f}", f"{off:.1f}", f"{off / on:.2f}"]


def main(data: Path) -> None:
    use_threads(THREADS)
    movies, games, wide = whole_log(data, "ml-1m"), whole_log(data, "games"), random_shard(60_000, 1_000_000, 20)
    batches = TrainSettings(batch_size=BPR["batch"])
    models: dict[str, tuple[Callable[[], Trainer], int]] = {
        "SASRec, ML-1M": (lambda: sasrec(movies, "ml-1m", "none"), 16),
        "SASRec, Games": (lambda: sasrec(games, "games", "none"), 80),
        "BPR, ML-1M": (lambda: trainer_of([movies], movies.items.values.max() + 1, _MF, batches), 400),
        "SASRec, a million items": (lambda: sasrec(wide, "games", "none"), 60),
        "BPR, a million items": (lambda: trainer_of([wide], 1_000_000, _MF, batches), 300),
    }
    kernels = {
        "SASRec's encoder": (_plain_encoder, "SASRec, ML-1M", "SASRec, Games"),
        "BPR": (_plain_bpr, "BPR, ML-1M", "BPR, a million items"),
        "Adam on a whole table": (_plain_adam, "SASRec, Games", "BPR, ML-1M"),
        "Adam on rows": (_plain_adam, "SASRec, a million items", "BPR, a million items"),
    }
    print(heading("Kernel", "Model", "With it, ms a step", "Without", "Times as fast"))
    for kernel, (turn_off, *names) in kernels.items():
        for name in names:
            make, most = models[name]
            turn_off(without := make())
            print(row(kernel, name, *_compared((_steps(make(), most), _steps(without, most)), most)), flush=True)
    print(row("Votes", "The default model's lists, ML-1M", *_compared(_votes(data), 1)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
