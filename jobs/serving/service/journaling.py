"""A service's dealings with its journal. They happen in threads, so a slow journal holds up no list for long."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Self

from tailwise.jobs.errors import first_line
from tailwise.jobs.journal.entries import Journal, JournalError, PostedEvent, ServedList, is_from_before
from tailwise.jobs.serving.service.following import PATIENCE, Following
from tailwise.jobs.serving.service.loaded import LoadedRun
from tailwise.recmodels.data.ids import user_hash

_RECENT = 500
"""So many of a user's newest posted events are read."""
_FLUSH_SECONDS = 0.2
_UNWRITTEN = 100_000
"""So many lists wait for a journal that fails. Beyond, the oldest are dropped."""
_POST_SECONDS = 15
_RESTS = 10
"""The trend's upkeep rests at least so many times as long as it works."""


class Journaling:
    """Reads and adds events, notes served lists, and feeds the live runs' trends."""

    def __init__(self, journal: Journal, following: Following, seconds: float, say: Callable[[str], None]) -> None:
        self._journal, self._following, self._seconds, self._say = journal, following, seconds, say
        self._reader, self._writer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._reading_since: float | None = None
        self._lists = deque[ServedList](maxlen=_UNWRITTEN)
        self._failures: dict[str, str] = {}
        self._erased: object = None
        self._stopped = threading.Event()
        self._threads = [threading.Thread(target=own, daemon=True) for own in (self._keep_writing, self._keep_up)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Write the lists that are waiting."""
        self._stopped.set()
        self._threads[0].join(2 * PATIENCE)

    @property
    def problem(self) -> str | None:
        """Why the journal fails, if it does."""
        causes = set(self._failures.copy().values()) | ({"it does not answer"} if self._is_stalled() else set())
        return f"the journal fails: {'; '.join(sorted(causes))}" if causes else None

    def read(self, live: LoadedRun, user_id: str) -> asyncio.Future[list[PostedEvent]] | None:
        """Begin to read a user's events that a run has not learned from, unless the journal stalls."""
        loop = asyncio.get_running_loop()
        return None if self._is_stalled() else loop.run_in_executor(self._reader, self._read, live, user_id)

    async def recent(self, reading: asyncio.Future[list[PostedEvent]], user_id: str) -> list[PostedEvent]:
        """Give those events, less any that have been forgotten. If the journal fails or stalls, there are none."""
        if not reading.done():
            await asyncio.wait([reading], timeout=PATIENCE)
        events = reading.result() if reading.done() else []
        forgotten = self._following.overlay.forgotten_at(user_hash(user_id)) if events else None
        return events if forgotten is None else [each for each in events if not is_from_before(each, forgotten)]

    async def post(self, events: list[PostedEvent]) -> None:
        """Store events, or raise ``JournalError``."""
        written = asyncio.get_running_loop().run_in_executor(self._writer, self._journal.events.add, events)
        try:
            await asyncio.wait_for(written, _POST_SECONDS)
        except TimeoutError:
            raise JournalError("it does not answer") from None

    def note(self, served: ServedList) -> None:
        self._lists.append(served)

    def _is_stalled(self) -> bool:
        since = self._reading_since
        return since is not None and time.monotonic() - since >= PATIENCE

    def _read(self, live: LoadedRun, user_id: str) -> list[PostedEvent]:
        book, found, self._reading_since = self._journal.events, [], time.monotonic()
        with self._noting("read"):
            found = book.of_user(user_id, live.learned.get(book.id, 0), _RECENT)
        self._reading_since = None
        return found

    def _keep_writing(self) -> None:
        unwritten: list[ServedList] = []
        while True:
            last = self._stopped.wait(_FLUSH_SECONDS)
            unwritten = unwritten or [self._lists.popleft() for _ in range(len(self._lists))]
            with self._noting("write"):
                if lists := [each for each in unwritten if not self._is_forgotten(each)]:
                    self._journal.lists.add(lists)
                unwritten = []
            if last:
                return

    def _is_forgotten(self, served: ServedList) -> bool:
        when = served["user_id"] and self._following.overlay.forgotten_at(user_hash(served["user_id"]))
        return bool(when and is_from_before(served, when))

    def _keep_up(self) -> None:
        rest = 0.0
        while not self._stopped.wait(rest):
            started = time.monotonic()
            with self._noting("upkeep"):
                self._erase()
                for live in self._following.arms.runs:
                    self._feed(live)
                self._failures.pop("read", None)
            rest = max(self._seconds, _RESTS * min(time.monotonic() - started, 1))

    def _erase(self) -> None:
        """`forget` does this too, if it has been told of the journal."""
        overlay = self._following.overlay
        if overlay.forgotten != self._erased:
            self._journal.forget({key: when for key in overlay.forgotten if (when := overlay.forgotten_at(key))})
            self._erased = overlay.forgotten

    def _feed(self, live: LoadedRun) -> None:
        book = self._journal.events
        for page in book.pages(live.sales.last or live.learned.get(book.id, 0)):
            live.sales.add(page)

    @contextmanager
    def _noting(self, name: str) -> Iterator[None]:
        """Note a failure, and go on. The next turn tries again."""
        try:
            yield
            self._failures.pop(name, None)
        except Exception as error:
            words = str(error) if isinstance(error, JournalError) else first_line(error)
            if words not in self._failures.copy().values():
                with suppress(OSError):
                    self._say(f"The journal fails: {words}")
            self._failures[name] = words
