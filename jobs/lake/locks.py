"""One writer at a time: a file lock on a file system, and a lease in an object store, which has no locks."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tailwise.jobs.config.operations import LockSettings
from tailwise.jobs.errors import JobError
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import read_whole, write_whole

_BUSY = "another command is writing to {}; try again when it has ended, or set lock.wait"
_LOST = "could not renew the lease on {}, so this command stops; run it again"
_lost: set[Path] = set()


@contextmanager
def file_lock(root: Path, settings: LockSettings) -> Iterator[None]:
    """Hold a lake on a file system, which frees it when its holder dies."""
    try:
        held = FileLock(root / ".lock").acquire(timeout=settings.wait)
    except Timeout:
        raise JobError(_BUSY.format(root)) from None
    except OSError as error:
        raise InputError(f"cannot write to the lake {root}: {error.strerror}") from error
    with held:
        yield


@contextmanager
def lease(root: Path, settings: LockSettings, say: Callable[[str], None], exits: bool = True) -> Iterator[None]:
    """Hold a lake in an object store, by creating the object with the highest number, which only one writer can.

    It rewrites that object while it lives, and empties it when it is done. Another may take over from a holder that
    cannot renew in time, so that one ends its own process, or without ``exits`` has its further writes refused.
    """
    deadline = time.monotonic() + settings.wait
    while (own := _take(root / ".leases", settings.lease)) is None:
        if time.monotonic() >= deadline:
            raise JobError(_BUSY.format(root) + f" (a dead writer's lease ends after {settings.lease:g} s)")
        time.sleep(1)
    done, renewed = threading.Event(), time.monotonic()

    def renew() -> None:
        nonlocal renewed
        while not done.wait(settings.lease / 8):
            with suppress(Exception):  # the watcher decides when that has lasted too long
                asked = time.monotonic()
                write_whole(own, f"{settings.lease} {uuid.uuid4()}".encode())
                renewed = asked

    def watch() -> None:
        while not done.wait(settings.lease / 16):
            if time.monotonic() - renewed > settings.lease * 0.75:
                _lost.add(root)
                say(f"tailwise: {_LOST.format(root)}")
                if exits:
                    os._exit(1)
                return

    threads = [threading.Thread(target=job, daemon=True) for job in (renew, watch)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
        _lost.discard(root)
        write_whole(own, b"")


def check_lease(root: Path) -> None:
    """Refuse a write to a lake whose lease this process has lost."""
    if root in _lost:
        raise JobError(_LOST.format(root))


def _take(folder: Path, seconds: float) -> Path | None:
    earlier = _leases(folder)
    if earlier and _alive(earlier[-1]):
        return None
    own = folder / f"{int(earlier[-1].name) + 1 if earlier else 0:012}"
    try:
        with own.open("xb") as file:
            file.write(str(seconds).encode())
    except Exception:  # stores name a lost race in different ways
        if _leases(folder) == earlier:
            raise
        return None
    if _leases(folder)[-1].name != own.name:  # this number was used and removed while we were away
        return None
    for old in earlier:
        old.unlink(missing_ok=True)
    return own


def _leases(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*"), key=lambda file: file.name)


def _alive(file: Path) -> bool:
    """Tell whether a lease still runs, by the store's clock alone, since machines' clocks differ."""
    clock = file.with_name("clock")
    write_whole(clock, uuid.uuid4().bytes)
    now = clock.stat().st_mtime
    try:
        words = read_whole(file).split()
        return bool(words) and now - file.stat().st_mtime <= float(words[0])
    except OSError:  # a holder has just renewed or removed it
        return True
