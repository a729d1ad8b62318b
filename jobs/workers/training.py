"""One run from its pinned inputs to its model folder, in one process or in each of a group."""

import json
import logging
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import torch

from tailwise.jobs import ids
from tailwise.jobs.workers.inputs import LakeShards, RunInputs, checkpoints_of
from tailwise.pipelines.places import in_s3, make_folder, remove_folder, write_whole
from tailwise.recmodels import group
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.devices import use_threads
from tailwise.recmodels.evaluation.ranker import NotFiniteError
from tailwise.recmodels.model import Model
from tailwise.recmodels.store import Stored, load_model, load_users, save_model
from tailwise.recmodels.training.checkpoint import DamagedCheckpointError, load_checkpoint, save_checkpoint
from tailwise.recmodels.training.progress import Epoch, best_epoch, learning_rate, stored_curve
from tailwise.recmodels.training.trainer import Trainer, seeded_model
from tailwise.recmodels.training.validation import Validation
from tailwise.recmodels.training.warm_start import carry_over


class Checkpoints(Protocol):
    def restore(self, trainer: Trainer) -> None:
        """From the latest, if there is one."""

    def save(self, trainer: Trainer) -> None: ...


@dataclass(frozen=True)
class FolderCheckpoints:
    """A folder for each of the last two epochs. The first worker of a group writes them, and all read them."""

    folder: Path

    def restore(self, trainer: Trainer) -> None:
        """Training repeats itself exactly, so an older epoch, or none, leads to the same weights."""
        for saved in reversed(self._saved()):
            try:
                return load_checkpoint(trainer, saved)
            except DamagedCheckpointError as error:
                logging.getLogger(__name__).warning("passing over a damaged checkpoint: %s", error)
        return None

    def save(self, trainer: Trainer) -> None:
        if group.rank() == 0:
            kept = [f"epoch-{len(trainer.curve) - back:06}" for back in (0, 1)]
            make_folder(self.folder / kept[0])
            save_checkpoint(trainer, self.folder / kept[0])
            for folder in self._saved():
                if folder.name not in kept:
                    remove_folder(folder)

    def _saved(self) -> list[Path]:
        """Oldest first. Those that Ray Train named, ``checkpoint_TIME``, sort before ours."""
        return sorted((file.parent for file in self.folder.glob("*/optimiser.safetensors")), key=lambda f: f.name)


def train_alone(run: RunInputs, threads: int, progress: Path) -> dict[str, Any]:
    """A Ray task. It spares the start of a worker group, which for a small run takes as long as the training."""
    use_threads(threads)
    checkpoints = FolderCheckpoints(checkpoints_of(run, alone=True))
    return fit(run, torch.device(run.config.train.device), checkpoints, progress)


def new_model(run: RunInputs, device: torch.device) -> Model:
    model = seeded_model(run.config.model, run.user_rows, run.popularity(), run.config.seed)
    if run.starts_from and run.config.model.learns:
        folder = run.lake.model(run.starts_from)
        carry_over(load_model(folder), load_users(folder), model, run.known_items()["item_id"])
    return model.to(device)


def fit(run: RunInputs, device: torch.device, checkpoints: Checkpoints, progress: Path) -> dict[str, Any]:
    """Returns the outcome, or an ``error``: a loss that is not finite would only recur if Ray retried."""
    config, model = run.config, new_model(run, device)
    shards, protocol = LakeShards(run), run.protocol(Part.VALIDATION)
    evaluated = _evaluated_curve(run) if run.final else []
    try:
        if config.model.learns:
            settings = replace(config.train, epochs=len(evaluated)) if run.final else config.train
            trainer = Trainer(model, shards, protocol, settings, config.seed)
            trainer.rates = [learning_rate(evaluated[:before], settings) for before in range(len(evaluated))]
            curve = _learn(trainer, checkpoints, progress)
        else:
            curve = [solve(run, model, shards)]
    except NotFiniteError as error:
        return {"error": str(error)}
    if run.final:
        curve = [replace(epoch, knob=evaluated[-1].knob) for epoch in curve]
    if group.rank() == 0:
        _publish(run, model, curve, shards)
    best = best_epoch(curve)
    return {"epochs": len(curve), "best_epoch": best.epoch, "knob": best.knob, "validation": best.validation}


def solve(run: RunInputs, model: Model, shards: LakeShards) -> Epoch:
    """Fit and validate a model that has no epochs: a control, a simple backbone, or a stage on a finished model."""
    config, started = run.config, time.perf_counter()
    if config.model.takes_over:
        finished = load_model(run.model_folder(ids.run_id(config.before_reranking(), run.dataset_id)))
        model.take_over(finished.model, finished.knob)
    model.observe(shards)
    validation = Validation(run.protocol(Part.VALIDATION), config.train.select, config.train.guard)
    return validation.epoch(model, shards, 1, None, started)


def _evaluated_curve(run: RunInputs) -> list[Epoch]:
    """The run's epochs up to the chosen one. A final fit repeats their number and rates, and the last one's knob."""
    curve = stored_curve(run.lake.model(run.run_id))
    return curve[: best_epoch(curve).epoch]


def _learn(trainer: Trainer, checkpoints: Checkpoints, progress: Path) -> list[Epoch]:
    """Go on from the last checkpoint, if any, and leave the best epoch's weights in the model."""
    checkpoints.restore(trainer)
    restored = len(trainer.curve)
    while not trainer.finished:
        trainer.run_epoch()
        checkpoints.save(trainer)
        if group.rank() == 0:
            write_whole(progress, json.dumps([asdict(epoch) for epoch in trainer.curve[restored:]]).encode())
    trainer.model.load_state_dict(trainer.best_weights)
    return trainer.curve


def _publish(run: RunInputs, model: Model, curve: list[Epoch], shards: LakeShards) -> None:
    """The model folder appears whole, by a rename. In S3, it counts as there once its ``model.json`` is."""
    stored = Stored(model, best_epoch(curve).knob, run.known_items()["item_id"].combine_chunks())
    about = {
        "run_id": run.run_id,
        "dataset_id": run.dataset_id,
        "config": run.config.portable(),
        "starts_from": run.starts_from,
        "curve": [asdict(epoch) for epoch in curve],
    }
    folder = run.folder
    partial = folder if in_s3(folder) else folder.with_name(f".{folder.name}")
    for leftover in (partial, folder):
        remove_folder(leftover)
    save_model(partial, stored, _trained_users(shards) if model.settings.user_table_width else [], about)
    if partial != folder:
        partial.rename(folder)


def _trained_users(shards: LakeShards) -> Iterator[pa.Table]:
    for index in range(len(shards)):
        shard, user_ids = shards.with_ids(index)
        yield pa.table({"user_id": user_ids, "user_index": shard.users}).filter(shard.known_users >= 0)
