"""What each Ray Train worker runs."""

import tempfile
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch

from tailwise.jobs.workers.training import fit
from tailwise.recmodels import group
from tailwise.recmodels.devices import use_threads
from tailwise.recmodels.training.checkpoint import load_checkpoint, save_checkpoint
from tailwise.recmodels.training.trainer import Trainer


class _RayCheckpoints:
    def restore(self, trainer: Trainer) -> None:
        if checkpoint := ray.train.get_checkpoint():
            with checkpoint.as_directory() as folder:
                load_checkpoint(trainer, Path(folder))

    def save(self, trainer: Trainer) -> None:
        """Every worker must report, or the others wait for it."""
        leader = group.rank() == 0
        with tempfile.TemporaryDirectory() as folder:
            if leader:
                save_checkpoint(trainer, Path(folder))
            checkpoint = ray.train.Checkpoint.from_directory(folder) if leader else None
            ray.train.report({"epoch": len(trainer.curve)}, checkpoint)


def train_worker(arguments: dict[str, Any]) -> dict[str, Any]:
    use_threads(arguments["threads"])
    return fit(arguments["run"], ray.train.torch.get_device(), _RayCheckpoints(), arguments["progress"])
