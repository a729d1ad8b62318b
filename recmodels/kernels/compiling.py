"""How a kernel is compiled, and the threads on which it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[np.float32]
F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},  # all but the assumption that numbers are finite
}

in_parallel: Callable[[int], range] = cast(Any, numba.prange)
"""The range of a loop that a ``threaded`` kernel shares among its threads."""


def kernel(function: F) -> F:
    return cast(F, numba.njit(**_OPTIONS)(function))


def threaded(function: F) -> F:
    return cast(F, numba.njit(parallel=True, **_OPTIONS)(function))


@contextmanager
def on_torch_threads() -> Iterator[None]:
    """Give the kernels as many threads as torch has."""
    threads, before = torch.get_num_threads(), numba.get_num_threads()
    numba.set_num_threads(min(threads, cast(Any, numba.config).NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # both use OpenMP, which Numba's start has set to all cores
    try:
        yield
    finally:
        numba.set_num_threads(before)
