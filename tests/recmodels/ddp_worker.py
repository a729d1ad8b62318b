"""One process of a real gloo group: ``python -m tests.recmodels.ddp_worker RANK WORKERS FOLDER``."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from tailwise.recmodels.models.store import Stored, save_model
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.settings.methods import CausESettings, DICESettings
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import BACKBONES, METHODS
from tailwise.recmodels.training.checkpoint import DamagedCheckpointError, load_checkpoint
from tailwise.recmodels.training.sharding import model_with_own_users, whole_user_table
from tests.recmodels import toys

LEARNERS = [name for name in METHODS if ModelSettings(method=name).learns and not METHODS[name].needs_skipped]
CASES = [(backbone, method, "dense") for backbone in ("sasrec", "mf") for method in LEARNERS]
CASES += [
    (backbone, "dcr", "dense") for backbone in BACKBONES if not BACKBONES[backbone].masked
]  # whose masks are drawn
CASES += [(backbone, method, "rows") for backbone in ("sasrec", "mf") for method in ("none", "dcr", "iid", "cause")]
# These two terms compare the rows of one worker's batch with each other, so they depend on how it is divided.
WITHIN_BATCH_TERMS_OFF = {"dice": DICESettings(discrepancy=0), "cause": CausESettings(pull=0)}


def batch_of(model, users):
    """The same negative for a position whichever batch it is in. With no users, a batch that counts for nothing."""
    train = toys.tastes(())[0].train
    examples = np.array(users, dtype=int) if model.settings.sequential else np.flatnonzero(np.isin(train.rows, users))
    backbone = model.settings.backbone
    batch = toys.batch(toys.lists(train), toys.ITEMS, examples, backbone=backbone, max_len=8, windows="last")
    positives = batch.items[batch.candidates[:, 0]]
    return replace(
        batch,
        items=torch.arange(toys.ITEMS),
        candidates=torch.stack((positives, (positives + batch.users + 1) % toys.ITEMS), dim=1),
        layout=batch.layout and replace(batch.layout, items=batch.items[batch.layout.items]),
    )


def results(rank, workers):
    """Gradients of users 0 to 9 divided unevenly among the workers, and whole trainings."""
    users = {1: [range(10)], 2: [range(2), range(2, 10)], 4: [range(1), range(0), range(1, 4), range(4, 10)]}[workers]
    gradients = {}
    for backbone, method, updates in CASES if workers < 4 else CASES[:2] + CASES[-2:]:
        model = toys.model(backbone=backbone, method=method, dropout=0, **WITHIN_BATCH_TERMS_OFF)
        trainer = toys.trainer(model, updates=updates)
        for _ in range(2):  # DDP complains of an unused parameter only at the second step
            trainer.backward(batch_of(model, list(users[rank])))
        gradients[backbone, method, updates] = {name: p.grad.to_dense().clone() for name, p in model.named_parameters()}
    weights = {}
    for method in ("dice", "cause", "iid", "pid"):
        trainer = toys.trainer(toys.model(method=method), updates="rows")
        trainer.run_epoch()
        weights[method] = dict(trainer.model.state_dict())
    trainer = toys.trainer(toys.model(method="none"), select=Selection(weighting="none"))
    curve = [trainer.run_epoch() for _ in range(30)]
    return {
        "gradients": gradients,
        "steps": trainer.stream.steps,
        "losses": [epoch.loss for epoch in curve],
        "validation": [epoch.validation for epoch in curve],
        "weights": weights | {"none": dict(trainer.model.state_dict())},
    }


def with_own_users(rank, folder):
    """Train matrix factorisation with a shared-out user table, resume it, and store it."""
    shards, like = toys.tastes((10, 40, 70)), toys.model(backbone="mf", method="none")

    def started():
        model = model_with_own_users(
            like.settings, toys.USERS + 1, like.popularity, 0, shards
        )  # the last has no events
        return toys.trainer(model, shards=shards, updates="rows", select=Selection(weighting="none"))

    trainer, resumed, refused = started(), started(), started()
    for _ in range(29):
        trainer.run_epoch()
    toys.save_checkpoint(trainer, folder)
    torch.distributed.barrier()
    load_checkpoint(resumed, folder)
    for each in (trainer, resumed):
        each.run_epoch()
    model, rows = trainer.model, list(whole_user_table(trainer.model))
    if rank == 0:
        save_model(folder / "model", Stored(model, 0, pa.array(map(str, range(toys.ITEMS)))), [], {}, rows)
        (folder / "best-1.safetensors").unlink()
    torch.distributed.barrier()
    with suppress(DamagedCheckpointError):
        load_checkpoint(refused, folder)
    return {
        "users": model.head.tables.owned,
        "weights": dict(model.state_dict()),
        "resumed": dict(resumed.model.state_dict()),
        "epochs_from_damaged": len(refused.curve),
        "validation": max(epoch.validation for epoch in trainer.curve),
    }


if __name__ == "__main__":
    rank, workers, folder = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=workers)
    torch.save(
        results(rank, workers) | {"own": with_own_users(rank, folder), "folder": str(folder)}, folder / f"{rank}.pt"
    )
    torch.distributed.destroy_process_group()
