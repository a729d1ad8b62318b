"""One process of a real gloo group: ``python -m tests.recmodels.ddp_worker RANK WORKERS FOLDER``."""

import sys
from pathlib import Path

import numpy as np
import torch

from tailwise.recmodels.data.batches import Batch
from tailwise.recmodels.registry import BACKBONES, METHODS
from tests.recmodels import toys


def batch_of(model, users):
    """The same negatives for a position whichever batch it is in. With no users, a batch that counts for nothing."""
    train = toys.tastes(())[0].train
    examples = model.examples.of(train)
    if not users:
        return toys.batcher(model, toys.tastes(())[0]).batch(examples[:0], np.random.default_rng(0), toys.CPU)
    at = model.examples.positions(
        train, np.array(users) if model.settings.sequential else examples[np.isin(train.rows, users)]
    )
    candidates = np.column_stack((at.positives, (at.positives + 1) % toys.ITEMS, (at.rows + 7) % toys.ITEMS))
    return Batch.of(at.rows, candidates, np.ones_like(at.rows), at.histories, toys.CPU)


def results(rank, workers):
    """Gradients of users 0 to 9 divided unevenly among the workers, and a whole training."""
    users = {1: [range(10)], 2: [range(2), range(2, 10)], 4: [range(1), range(0), range(1, 4), range(4, 10)]}[workers]
    gradients = {}
    for backbone in BACKBONES:
        for method in METHODS:
            model = toys.model(backbone=backbone, method=method, dropout=0)
            trainer = toys.trainer(model)
            for _ in range(2):  # DDP complains of an unused parameter only at the second step
                trainer.backward(batch_of(model, list(users[rank])))
            gradients[f"{backbone}/{method}"] = {name: p.grad.clone() for name, p in model.named_parameters()}
    trainer = toys.trainer(toys.model(method="none"))
    curve = [trainer.run_epoch() for _ in range(15)]
    return {
        "gradients": gradients,
        "steps": trainer.stream.steps,
        "losses": [epoch.loss for epoch in curve],
        "validation": [epoch.validation for epoch in curve],
        "weights": dict(trainer.model.state_dict()),
    }


if __name__ == "__main__":
    rank, workers, folder = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=workers)
    torch.save(results(rank, workers), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()
