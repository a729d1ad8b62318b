"""What each Ray Train worker runs."""

from typing import Any

import ray.train.torch

from tailwise.jobs.workers.inputs import checkpoints_of
from tailwise.jobs.workers.training import FolderCheckpoints, fit
from tailwise.recmodels.devices import use_threads


def train_worker(arguments: dict[str, Any]) -> dict[str, Any]:
    """Checkpoints are ours, not Ray's: Ray offers only its latest, and fails for good if that or its index is cut."""
    use_threads(arguments["threads"])
    run = arguments["run"]
    checkpoints = FolderCheckpoints(checkpoints_of(run, alone=False))
    return fit(run, ray.train.torch.get_device(), checkpoints, arguments["progress"])
