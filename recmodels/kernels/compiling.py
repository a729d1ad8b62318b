"""How a kernel is compiled and kept, and the threads on which it runs."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
import torch
from numpy.typing import NDArray

Array = NDArray[np.float32]
F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},  # all but the assumption that numbers are finite
}
_CONFIG = cast(Any, numba.config)
_IMPORTED_BY = os.getpid()
"""OpenMP's threads do not survive a fork, and Numba kills a child that would use them."""
_IN_TURN = threading.Lock()
"""Without OpenMP or TBB, Numba aborts the process if two threads start parallel loops at once."""

in_parallel: Callable[[int], range] = cast(Any, numba.prange)
"""The range of a loop that a ``threaded`` kernel shares among its threads."""


def kernel(function: F) -> F:
    return _compiled(function, parallel=False)


def threaded(function: F) -> F:
    """Compile a kernel whose ``in_parallel`` loops run on several threads, wherever that is safe."""
    alone, shared = _compiled(function, parallel=False), _compiled(function, parallel=True)

    @wraps(function)
    def run(*arguments: Any) -> Any:
        if not _has_threads():
            return alone(*arguments)
        with _IN_TURN:
            return shared(*arguments)

    return cast(F, run)


@contextmanager
def on_torch_threads() -> Iterator[None]:
    """Give the kernels as many threads as torch has."""
    if not _has_threads():
        yield
        return
    threads, before = torch.get_num_threads(), numba.get_num_threads()
    numba.set_num_threads(min(threads, _CONFIG.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # both use OpenMP, which Numba's start has set to all cores
    try:
        yield
    finally:
        numba.set_num_threads(before)


def _has_threads() -> bool:
    return torch.get_num_threads() > 1 and os.getpid() == _IMPORTED_BY


def _compiled(function: F, parallel: bool) -> F:
    """Numba reads its cache's folder when it is handed a function."""
    folder, before = _folder(parallel), _CONFIG.CACHE_DIR
    _CONFIG.CACHE_DIR = str(folder or before)
    try:
        return cast(F, numba.njit(cache=folder is not None, parallel=parallel, **_OPTIONS)(function))
    finally:
        _CONFIG.CACHE_DIR = before


@cache
def _folder(parallel: bool) -> Path | None:
    """Give the folder that keeps compiled kernels, or None if it cannot be written.

    Its name follows the source of all kernels, since Numba would miss a change in one that another calls.
    """
    source = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    root = _CONFIG.CACHE_DIR or os.environ.get("TAILWISE_CACHE") or platformdirs.user_cache_dir("tailwise")
    folder = Path(root) / "kernels" / hashlib.sha256(source).hexdigest()[:16] / ("threaded" if parallel else "plain")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None
