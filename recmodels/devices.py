"""What differs between a CPU and a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Move values to a device. A copy from pinned memory lets the host go on while a GPU works."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def autocast(device: torch.device, precision: str) -> torch.autocast:
    halved = precision == "bfloat16" or (precision == "auto" and device.type == "cuda")
    return torch.autocast(device.type, torch.bfloat16, enabled=halved)


def use_threads(threads: int) -> None:
    """Call this before any other work, so that the threads, when they start, inherit the flush to zero.

    Weight decay takes unused rows, and their moments, down to subnormal numbers, on which a CPU is many times slower.
    """
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)


@contextmanager
def own_torch_state(threads: int) -> Iterator[None]:
    """Use so many threads inside the block, and then give the caller back their threads and random numbers."""
    before, flushed = torch.get_num_threads(), not torch.tensor(1e-40) * 1.0
    try:
        with torch.random.fork_rng(devices=[]):
            use_threads(threads)
            yield
    finally:
        torch.set_flush_denormal(flushed)
        torch.set_num_threads(before)


sent = to_device
"""Its name in the first release."""
