"""This process among the workers of a training. With no process group, it is the only one."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, distributed

from tailwise.recmodels.data.dataset import Shard, Shards
from tailwise.recmodels.data.ragged import Floats

T = TypeVar("T")


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def own(shards: Shards) -> Iterator[Shard]:
    """Give this worker's part of a pass over all shards."""
    return (shards[index] for index in range(rank(), len(shards), size()))


def summed(tensor: Tensor) -> Tensor:
    """Add a tensor over all workers, in place."""
    if size() > 1:
        distributed.all_reduce(tensor)
    return tensor


def gathered(tensor: Tensor) -> list[Tensor]:
    """Gather every worker's tensor, in the order of their ranks. The shapes must be equal."""
    if size() == 1:
        return [tensor]
    pieces = [torch.empty_like(tensor) for _ in range(size())]
    distributed.all_gather(pieces, tensor)
    return pieces


def total(values: Floats) -> Floats:
    """Add an array over all workers."""
    on_gpu = size() > 1 and distributed.get_backend() == "nccl"
    return np.asarray(summed(torch.tensor(values, device="cuda" if on_gpu else "cpu")).cpu())


def everyones(own: T) -> list[T]:
    """Gather a thing from every worker, in the order of their ranks."""
    found = [own] * size()
    if size() > 1:
        distributed.all_gather_object(found, own)
    return found


def sent(own: T, to: int) -> list[T]:
    """Likewise for the worker of one rank. The others get none."""
    found = [own] * size() * (rank() == to)
    if size() > 1:
        distributed.gather_object(own, found or None, to)
    return found


def training_period(shards: Shards, device: torch.device) -> tuple[int, int] | None:
    """The times of the first and the last training event; None for a log without times."""
    first, last = 2**62, -(2**62)
    for shard in own(shards):
        if (times := shard.train.times) is not None:
            first, last = int(times.min(initial=first)), int(times.max(initial=last))
    found = torch.stack(gathered(torch.tensor([first, last], device=device)))
    first, last = int(found[:, 0].min()), int(found[:, 1].max())
    return (first, last) if first <= last else None
