"""Following a lake's blocked items."""

import json
import time
from pathlib import Path
from typing import Any, cast

BLOCKS = "blocks.json"
"""The file, in a lake's own folder, that maps each blocked item to the time at which it was blocked."""
_REMOTE_SECONDS = 5


class Blocks:
    """A lake's blocked items. Their file is read again when it changes, or in an object store every few seconds."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._read: tuple[object, frozenset[str] | None] = None, None

    def now(self) -> frozenset[str] | None:
        """Give the blocked ids, or None if there is no such file."""
        stamp: object = time.monotonic() // _REMOTE_SECONDS
        try:
            if isinstance(self._file, Path):
                stamp = (found := self._file.stat()).st_ino, found.st_mtime_ns, found.st_size
            if stamp != self._read[0]:
                self._read = stamp, frozenset(json.loads(self._content()))
        except FileNotFoundError:
            self._read = stamp, None
        return self._read[1]

    def _content(self) -> bytes:
        """In a store, read in one request: `block` may replace the file between one for its size and the next."""
        if isinstance(self._file, Path):
            return self._file.read_bytes()
        return bytes(cast(Any, self._file).fs.cat_file(str(self._file)))
