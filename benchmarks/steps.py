"""What a step costs by catalogue size and number of one-thread workers: ``python -m benchmarks.steps``."""

import os
import sys
import tempfile
from functools import partial
from itertools import islice, product

import torch
from torch import distributed, multiprocessing

from benchmarks.ours import random_shard, trainer_of
from benchmarks.workloads import seconds, spread
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings

_STEPS, _ROUNDS, _USERS = 10, 5, 32_000
_LOGS = {"short": (20, 50), "long": (165, 200)}
"""Mean history and window: the simulator's, and MovieLens-1M's."""
_CASES = [*product(["short"], ("none", "dcr", "iid"), (10_000, 1_000_000), [128]), ("long", "none", 3416, 128)]
_CASES += product(["short"], ["none"], (10_000, 1_000_000), (256, 1024))


def worker(rank: int, workers: int, folder: str) -> None:
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=workers)
    for log, method, items, batch in _CASES:
        length, window = _LOGS[log]
        shards = [random_shard(_USERS, items, length, first) for first in (0, _USERS)]
        trainer = trainer_of(
            shards, items, ModelSettings(method=method, max_len=window, windows="last"), TrainSettings(batch_size=batch)
        )
        batches = trainer.stream.epoch(1, trainer.device)
        times = [seconds(partial(trainer.train, islice(batches, _STEPS))) * 1000 / _STEPS for _ in range(1 + _ROUNDS)]
        if rank == 0:
            print(f"| {workers} | {log} | {method} | {items:,} | {batch:,} | {spread(times[1:])} |", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(MALLOC_MMAP_THRESHOLD_=str(1 << 30), MALLOC_TRIM_THRESHOLD_=str(1 << 30))  # as in Ray's workers
    print(
        "| Workers | Histories | Method | Items | Batch | Milliseconds a step |\n|---|---|---|---|---|---|", flush=True
    )
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            multiprocessing.spawn(worker, (workers, folder), workers)  # type: ignore[attr-defined]
