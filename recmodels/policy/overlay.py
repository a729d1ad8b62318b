"""What lies over any release of a lake and always wins: blocks, stock and forgotten users. And how to follow it."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from tailwise.recmodels.data.ids import user_hash

T = TypeVar("T")
LIVE = "live.json"
"""The file, in a lake's own folder, that says what is live. The overlay is in it."""
BLOCKS = "blocks.json"
"""The file beside it that maps each blocked item to the time at which it was blocked."""
UNFINISHED = "unfinished"
"""In place of the time at which a user was forgotten, while their rows are being removed."""
_REMOTE_SECONDS = 5


@dataclass(frozen=True)
class Overlay:
    """The items and users that no answer may hold, whatever its release says."""

    blocked: frozenset[str] = frozenset()
    sold_out: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For the live release's ``rules.available``, the items that this column rules out."""
    forgotten: Mapping[str, str] = field(default_factory=dict)
    """When each of those who were forgotten lately was, by their ``user_hash``."""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Overlay":
        sold_out = {column: frozenset(ids) for column, ids in stored["sold_out"].items()}
        return cls(frozenset(stored["blocked"]), sold_out, stored["forgotten"])

    def closed(self, available: str | None) -> frozenset[str]:
        """Give the items that may not be listed under this ``rules.available``."""
        return self.blocked | self.sold_out.get(available or "", frozenset())

    def forgotten_at(self, key: str) -> datetime | None:
        """Tell until when the user with this hash has been forgotten, if that was lately."""
        when = self.forgotten.get(key)
        return None if when is None else datetime.now(UTC) if when == UNFINISHED else datetime.fromisoformat(when)

    def has_forgotten(self, user_id: str, since: "Overlay") -> bool:
        """Tell whether something that was loaded under an earlier overlay may hold a user whom it should not."""
        when = self.forgotten.get(key := user_hash(user_id)) if self.forgotten else None
        return when is not None and (when == UNFINISHED or when != since.forgotten.get(key))


class Watched(Generic[T]):
    """A JSON file that is read again when it changes. In an object store that is looked for every few seconds."""

    def __init__(self, file: Path, parse: Callable[[Any], T], seconds: float = _REMOTE_SECONDS) -> None:
        self._file, self._parse, self._seconds = file, parse, seconds
        self._stamp: object = None
        self._read: tuple[bytes, T | None] = b"", None

    def now(self) -> T | None:
        """Give what the file holds, or None if there is no such file."""
        stamp: object = time.monotonic() // self._seconds
        try:
            if isinstance(self._file, Path):
                stamp = (found := self._file.stat()).st_ino, found.st_mtime_ns, found.st_size
            if stamp != self._stamp and (content := self._content()) != self._read[0]:
                self._read = content, self._parse(json.loads(content))
        except FileNotFoundError:
            self._read = b"", None
        self._stamp = stamp
        return self._read[1]

    def _content(self) -> bytes:
        """In a store, read in one request: the file may be replaced between one for its size and the next."""
        if isinstance(self._file, Path):
            return self._file.read_bytes()
        return bytes(cast(Any, self._file).fs.cat_file(str(self._file)))


class LakeOverlay:
    """Gives the overlay of the lake in a folder as it stands, or None if that is no lake."""

    def __init__(self, root: Path) -> None:
        self._live = Watched(root / LIVE, Overlay.of)
        self._blocks = Watched(root / BLOCKS, lambda ids: Overlay(frozenset(ids)))  # all that earlier releases wrote

    def __call__(self) -> Overlay | None:
        return self._live.now() or self._blocks.now()
