"""What a process keeps from one shard to the next, such as a loaded model."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")
_lock = threading.Lock()
_kept: dict[Callable[..., Any], tuple[tuple[Any, ...], Any]] = {}


def cached(make: Callable[..., T], *arguments: Any) -> T:
    """Call ``make``, unless its last call in this process had equal arguments."""
    with _lock:
        if make not in _kept or _kept[make][0] != arguments:
            _kept.pop(make, None)  # or two models would be held at once
            _kept[make] = arguments, make(*arguments)
        return cast(T, _kept[make][1])


def clear() -> None:
    with _lock:
        _kept.clear()
