"""Spark and Ray Train each install a Ctrl-C handler of their own, and leave it behind."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def keeping_ctrl_c() -> Iterator[None]:
    """Puts the present handler back when the block is left."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is not handler:  # off the main thread, nobody may set one
            signal.signal(signal.SIGINT, handler)
