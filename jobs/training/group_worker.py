"""What each Ray Train worker runs."""

from typing import Any

import ray.train.torch
import torch

from tailwise.jobs.training.progress import Failed, Trained
from tailwise.jobs.training.worker import fit
from tailwise.recmodels.compute import group
from tailwise.recmodels.compute.devices import use_threads

GROUP_FAILURE = ray.train.TrainingFailedError
"""What a group raises when its workers have died for good."""


def train_in_turn(arguments: dict[str, Any]) -> list[Trained | Failed]:
    """Train several ``runs`` with the other workers, so that the group starts once.

    Checkpoints are ours, not Ray's: Ray offers only its latest, and fails for good if that or its index is cut.
    """
    use_threads(arguments["threads"])
    return [fit(run, ray.train.torch.get_device(), arguments["progress"], alone=False) for run in arguments["runs"]]


def count_workers(_: dict[str, Any]) -> int:
    """Add up a 1 from each worker's device, which shows that the group can exchange tensors."""
    return int(group.summed(torch.ones(1, device=ray.train.torch.get_device())))
