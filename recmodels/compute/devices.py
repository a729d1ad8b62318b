"""What differs between a CPU and a GPU."""

import ctypes
import gc
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

T = TypeVar("T")
_MANY_ITEMS = 50_000


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Move values to a device. A copy from pinned memory lets the host go on while a GPU works."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def autocast(device: torch.device, precision: str) -> torch.autocast:
    halved = precision == "bfloat16" or (precision == "auto" and device.type == "cuda" and _has_bfloat16(device))
    return torch.autocast(device.type, torch.bfloat16, enabled=halved)


@cache
def _has_bfloat16(device: torch.device) -> bool:
    return bool(torch.cuda.is_bf16_supported(including_emulation=False))


def attention_kernels(device: torch.device) -> AbstractContextManager[None]:
    """Keep attention from cuDNN, which builds a plan for each new shape: ragged batches bring one in most steps."""
    if device.type != "cuda":
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


@contextmanager
def deterministic(wanted: bool) -> Iterator[None]:
    """Have a GPU sum in a fixed order inside the block, as a CPU does."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error" if wanted else before)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def need_no_compiler(device: torch.device) -> None:
    """Keep torch from handing some operations on a GPU to Triton and its like, which need a C compiler.

    An older torch has no such switch, and hands nothing over.
    """
    compilers: Any = getattr(torch.backends, "python_native", None)
    if device.type == "cuda" and compilers:
        for name in compilers.available_dsls:
            getattr(compilers, name).enabled = False


def available(name: str) -> str:
    """Give this device for scoring, or the CPU in place of a GPU that is not there."""
    return name if name == "cpu" or torch.cuda.is_available() else "cpu"


def room(device: torch.device) -> int:
    """Say how many times as many users as a CPU the device should rank at once: one for each 5 GB of a GPU."""
    return max(1, torch.cuda.get_device_properties(device).total_memory // (5 << 30)) if device.type == "cuda" else 1


def out_of_memory(error: BaseException) -> bool:
    """Torch's allocator for a CPU raises a plain RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def release_memory(items: int) -> None:
    """After work on so many items, hand back what is free. Workers have glibc keep it, which suits only small steps."""
    if items < _MANY_ITEMS:
        return
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    pa.default_memory_pool().release_unused()


def prefetched(batches: Iterable[T], device: torch.device) -> Iterator[T]:
    """Make each next batch in a thread, while the caller takes a step on this one."""
    source = iter(batches)

    def following() -> T | None:
        with torch.cuda.device(device if device.type == "cuda" else -1):  # or pinning would use the first GPU
            return next(source, None)

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(following)
        while (batch := coming.result()) is not None:
            coming = thread.submit(following)
            yield batch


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
