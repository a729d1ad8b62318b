"""Things that are kept on disk until they are read again, so that memory does not grow with their number."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar, cast

T = TypeVar("T")


class Shelf(Generic[T]):
    """Holds lists of things by number. Unless it ``spills``, they stay in memory.

    Its file has no name, so no other process can reach it, and it goes with this one.
    """

    def __init__(self, spills: bool) -> None:
        self._file = tempfile.TemporaryFile() if spills else None  # noqa: SIM115
        self._held: dict[int, list[T | int]] = {}
        if self._file:
            weakref.finalize(self, self._file.close)

    def put(self, thing: T, number: int = 0) -> None:
        self._held.setdefault(number, []).append(self._file.seek(0, 2) if self._file else thing)
        if self._file:
            pickle.dump(thing, self._file, pickle.HIGHEST_PROTOCOL)

    def read(self, number: int = 0) -> Iterator[T]:
        """Give the things that were put under a number, in that order."""
        for held in self._held.get(number, ()):
            if self._file:
                self._file.seek(cast(int, held))
            yield pickle.load(self._file) if self._file else cast(T, held)
