"""What each Ray Train worker runs."""

from typing import Any

import ray.train.torch
import torch
from ray.train import TrainingFailedError as TrainingFailedError

from tailwise.jobs.lake.inputs import checkpoints_of
from tailwise.jobs.training.worker import FolderCheckpoints, fit
from tailwise.recmodels.compute import group
from tailwise.recmodels.compute.devices import use_threads


def train_worker(arguments: dict[str, Any]) -> dict[str, Any]:
    """Train one ``run`` with the other workers.

    Checkpoints are ours, not Ray's: Ray offers only its latest, and fails for good if that or its index is cut.
    """
    use_threads(arguments["threads"])
    run = arguments["run"]
    checkpoints = FolderCheckpoints(checkpoints_of(run, alone=False))
    return fit(run, ray.train.torch.get_device(), checkpoints, arguments["progress"])


def train_in_turn(arguments: dict[str, Any]) -> list[dict[str, Any]]:
    """Train several ``runs``, each with its file of progress, so that the group has to start only once."""
    return [train_worker(arguments | {"run": run, "progress": progress}) for run, progress in arguments["runs"]]


def count_workers(_: dict[str, Any]) -> int:
    """Add up a 1 from each worker's device, which shows that the group can exchange tensors."""
    return int(group.summed(torch.ones(1, device=ray.train.torch.get_device())))
