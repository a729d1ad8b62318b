"""One run from its pinned inputs to its model folder, in one process or in each of a group."""

import json
import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import torch

from tailwise.jobs import ids
from tailwise.jobs.workers.inputs import LakeShards, RunInputs
from tailwise.recmodels import group
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.devices import use_threads
from tailwise.recmodels.evaluation.ranker import NotFiniteError
from tailwise.recmodels.model import Model
from tailwise.recmodels.store import Stored, load_model, save_model
from tailwise.recmodels.training.checkpoint import load_checkpoint, save_checkpoint
from tailwise.recmodels.training.progress import Epoch, best_epoch
from tailwise.recmodels.training.trainer import Trainer, seeded_model
from tailwise.recmodels.training.validation import Validation


class Checkpoints(Protocol):
    def restore(self, trainer: Trainer) -> None:
        """From the latest, if there is one."""

    def save(self, trainer: Trainer) -> None: ...


@dataclass(frozen=True)
class FolderCheckpoints:
    """For a training in one process. An epoch's folder appears whole, by a rename, before the last one goes."""

    folder: Path

    def restore(self, trainer: Trainer) -> None:
        if saved := sorted(self.folder.glob("epoch-*")):
            load_checkpoint(trainer, saved[-1])

    def save(self, trainer: Trainer) -> None:
        older, partial = list(self.folder.glob("epoch-*")), self.folder / "partial"
        partial.mkdir(parents=True, exist_ok=True)
        save_checkpoint(trainer, partial)
        partial.rename(self.folder / f"epoch-{len(trainer.curve):06}")
        for folder in older:
            shutil.rmtree(folder)


def train_alone(run: RunInputs, threads: int, progress: Path) -> dict[str, Any]:
    """A Ray task. It spares the start of a worker group, which for a small run takes as long as the training."""
    use_threads(threads)
    folder = run.lake.checkpoints / f"{run.run_id}-alone"
    outcome = fit(run, torch.device(run.config.train.device), FolderCheckpoints(folder), progress)
    shutil.rmtree(folder, ignore_errors=True)
    return outcome


def new_model(run: RunInputs, device: torch.device) -> Model:
    return seeded_model(run.config.model, run.user_rows, run.popularity(), run.config.seed).to(device)


def fit(run: RunInputs, device: torch.device, checkpoints: Checkpoints, progress: Path) -> dict[str, Any]:
    """Returns the outcome, or an ``error``: a loss that is not finite would only recur if Ray retried."""
    config, model = run.config, new_model(run, device)
    shards, protocol = LakeShards(run), run.protocol(Part.VALIDATION)
    try:
        if config.model.learns:
            curve = _learn(Trainer(model, shards, protocol, config.train, config.seed), checkpoints, progress)
        else:
            started = time.perf_counter()
            if config.model.takes_over:
                finished = load_model(run.lake.model(ids.run_id(config.before_reranking(), run.dataset_id)))
                model.take_over(finished.model, finished.knob)
            else:
                model.head.observe(shards)
            curve = [Validation(protocol, config.train.select).epoch(model, shards, 1, None, started)]
    except NotFiniteError as error:
        return {"error": str(error)}
    if group.rank() == 0:
        _publish(run, model, curve, shards)
    best = best_epoch(curve)
    return {"epochs": len(curve), "best_epoch": best.epoch, "knob": best.knob, "validation": best.validation}


def _learn(trainer: Trainer, checkpoints: Checkpoints, progress: Path) -> list[Epoch]:
    """Go on from the last checkpoint, if any, and leave the best epoch's weights in the model."""
    checkpoints.restore(trainer)
    while not trainer.finished:
        epoch = trainer.run_epoch()
        checkpoints.save(trainer)
        if group.rank() == 0:
            with progress.open("a") as lines:
                lines.write(json.dumps(asdict(epoch)) + "\n")
    trainer.model.load_state_dict(trainer.best_weights)
    return trainer.curve


def _publish(run: RunInputs, model: Model, curve: list[Epoch], shards: LakeShards) -> None:
    """The model folder appears whole, by a rename."""
    stored = Stored(model, best_epoch(curve).knob, run.items("item_popularity")["item_id"].combine_chunks())
    about = {
        "run_id": run.run_id,
        "dataset_id": run.dataset_id,
        "config": run.config.portable(),
        "curve": [asdict(epoch) for epoch in curve],
    }
    folder = run.lake.model(run.run_id)
    partial = folder.with_name(f".{folder.name}")
    for leftover in (partial, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    save_model(partial, stored, _trained_users(shards) if model.settings.user_table_width else [], about)
    partial.rename(folder)


def _trained_users(shards: LakeShards) -> Iterator[pa.Table]:
    for index in range(len(shards)):
        shard, user_ids = shards.with_ids(index)
        yield pa.table({"user_id": user_ids, "user_index": shard.users}).filter(shard.known_users >= 0)
