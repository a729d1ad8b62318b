"""Matrix factorisation's memory in each worker, by the number of workers: ``python -m benchmarks.users USERS``."""

import os
import sys
import tempfile
from itertools import islice

import numpy as np
import torch
from torch import distributed, multiprocessing

from benchmarks.chooser.bench import heading, row
from benchmarks.ours import popularity_of, random_shard
from benchmarks.worker import peak
from tailwise.recmodels.data.dataset import Part, Shard
from tailwise.recmodels.evaluation.cases import HeldOut
from tailwise.recmodels.settings.evaluation import EvaluateSettings
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.sharding import model_with_own_users, shares_users
from tailwise.recmodels.training.trainer import Trainer, seeded_model

_ITEMS, _SHARD_USERS, _STEPS = 100_000, 50_000, 100


class RandomShards:
    """Made when they are read, as a lake's are."""

    def __init__(self, users: int) -> None:
        self._count = users // _SHARD_USERS

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Shard:
        return random_shard(_SHARD_USERS, _ITEMS, 5, range(self._count)[index] * _SHARD_USERS)


def worker(rank: int, workers: int, users: int, folder: str) -> None:
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=workers)
    settings, train = ModelSettings(backbone="mf", method="none", width=64), TrainSettings(batch_size=4096)
    shards, counts = RandomShards(users), np.ones(_ITEMS)
    arguments = settings, users, popularity_of(counts), 0
    shared = shares_users(settings, train, users, len(shards))
    model = model_with_own_users(*arguments, shards) if shared else seeded_model(*arguments)
    trainer = Trainer(model, shards, HeldOut(Part.VALIDATION, EvaluateSettings(), True, counts, counts), train, 0)
    trainer.train(islice(trainer.stream.epoch(1, trainer.device), _STEPS))
    trainer.best_weights = {name: value.clone() for name, value in model.state_dict().items()}  # as after an epoch
    if rank == 0:
        print(row(str(workers), peak()), flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    print(heading("Workers", "The first worker"), flush=True)
    for workers in (1, 2, 4):
        with tempfile.TemporaryDirectory() as folder:
            multiprocessing.spawn(worker, (workers, int(float(sys.argv[1])), folder), workers)
