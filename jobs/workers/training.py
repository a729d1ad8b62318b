"""What each Ray Train worker runs."""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray.train
import ray.train.torch
import torch

from tailwise.jobs.workers.inputs import LakeShards, RunInputs
from tailwise.recmodels import group
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.evaluation.ranker import NotFiniteError
from tailwise.recmodels.model import Model
from tailwise.recmodels.store import Stored, load_model, save_model
from tailwise.recmodels.training.checkpoint import load_checkpoint, save_checkpoint
from tailwise.recmodels.training.progress import Epoch, best_epoch
from tailwise.recmodels.training.trainer import Trainer, seeded_model
from tailwise.recmodels.training.validation import Validation


def train_worker(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns the outcome, or an ``error``: a loss that is not finite would only recur if Ray retried."""
    run: RunInputs = arguments["run"]
    config = run.config
    torch.set_num_threads(arguments["threads"])
    model = seeded_model(config.model, run.user_rows, run.popularity(), config.seed).to(ray.train.torch.get_device())
    shards, protocol = LakeShards(run), run.protocol(Part.VALIDATION)
    try:
        if config.model.learns:
            curve = _learn(Trainer(model, shards, protocol, config.train, config.seed), Path(arguments["progress"]))
        else:
            started = time.perf_counter()
            if arguments["finished"]:
                finished = load_model(Path(arguments["finished"]))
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


def _learn(trainer: Trainer, progress: Path) -> list[Epoch]:
    """Go on from the last checkpoint, if any, and leave the best epoch's weights in the model."""
    leader = group.rank() == 0
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            load_checkpoint(trainer, Path(folder))
    while not trainer.finished:
        epoch = trainer.run_epoch()
        with tempfile.TemporaryDirectory() as folder:
            if leader:
                save_checkpoint(trainer, Path(folder))
            ray.train.report({"epoch": epoch.epoch}, ray.train.Checkpoint.from_directory(folder) if leader else None)
        if leader:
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
