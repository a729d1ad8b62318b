"""What each Ray Train worker runs."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray.train
import ray.train.torch
import torch

from tailwise.jobs.workers.inputs import LakeShards, RunInputs
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.evaluation.ranker import NotFiniteError
from tailwise.recmodels.store import Stored, save_model
from tailwise.recmodels.training.checkpoint import load_checkpoint, save_checkpoint
from tailwise.recmodels.training.progress import best_epoch
from tailwise.recmodels.training.trainer import Trainer, seeded_model


def train_worker(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns the outcome, or an ``error``: a loss that is not finite would only recur if Ray retried."""
    run: RunInputs = arguments["run"]
    config = run.config
    leader = ray.train.get_context().get_world_rank() == 0
    torch.set_num_threads(arguments["threads"])
    model = seeded_model(config.model, run.user_rows, run.popularity(), config.seed).to(ray.train.torch.get_device())
    shards = LakeShards(run)
    trainer = Trainer(model, shards, run.protocol(Part.VALIDATION), config.train, config.seed)
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            load_checkpoint(trainer, Path(folder))

    while not trainer.finished:
        try:
            epoch = trainer.run_epoch()
        except NotFiniteError as error:
            return {"error": str(error)}
        with tempfile.TemporaryDirectory() as folder:
            if leader:
                save_checkpoint(trainer, Path(folder))
            ray.train.report({"epoch": epoch.epoch}, ray.train.Checkpoint.from_directory(folder) if leader else None)
        if leader:
            with Path(arguments["progress"]).open("a") as progress:
                progress.write(json.dumps(asdict(epoch)) + "\n")

    best = best_epoch(trainer.curve)
    if leader:
        _publish(run, trainer, shards)
    return {"epochs": len(trainer.curve), "best_epoch": best.epoch, "knob": best.knob, "validation": best.validation}


def _publish(run: RunInputs, trainer: Trainer, shards: LakeShards) -> None:
    """The model folder appears whole, by a rename."""
    model = trainer.model
    model.load_state_dict(trainer.best_weights)
    stored = Stored(model, best_epoch(trainer.curve).knob, run.items("item_popularity")["item_id"].combine_chunks())
    about = {
        "run_id": run.run_id,
        "dataset_id": run.dataset_id,
        "config": run.config.portable(),
        "curve": [asdict(epoch) for epoch in trainer.curve],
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
