"""Following a lake by its one announcement. No request ever reads the lake, or waits long for it."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

from tailwise.jobs.errors import first_line
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.announcement import Announcement, from_the_tables
from tailwise.jobs.lake.arms import CHALLENGER, CURRENT, is_challenged
from tailwise.jobs.serving.service.loaded import LoadedRun
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import in_store
from tailwise.recmodels.compute.devices import use_threads
from tailwise.recmodels.policy.overlay import LIVE, Overlay, Watched

PATIENCE = 0.5
"""Seconds for which requests wait on one look at the lake."""
_STALLED = 2.0
"""Seconds after which a look counts as a problem."""


class _Said(NamedTuple):
    announcement: Announcement
    overlay: Overlay

    @classmethod
    def of(cls, announcement: Announcement) -> "_Said":
        return cls(announcement, Overlay.of(announcement))

    @property
    def live(self) -> tuple[object, ...]:
        """Changes when the releases, their runs or their rows do."""
        said = self.announcement
        return said["run_id"], said["rows"], said["release"], said.get("challenger")


class Arm(NamedTuple):
    """A live release, loaded."""

    name: str
    run: LoadedRun
    release: int | None
    test: int | None = None


class Arms(NamedTuple):
    """The current release, and any challenger with its share of the users."""

    current: Arm
    challenger: Arm | None = None
    share: float = 0.0

    def of(self, user_id: str | None) -> Arm:
        """Give a user's arm. A request that names nobody gets the current release."""
        other = self.challenger
        if other and other.test and user_id is not None and is_challenged(user_id, other.test, self.share):
            return other
        return self.current

    @property
    def runs(self) -> list[LoadedRun]:
        return list(dict.fromkeys(arm.run for arm in (self.current, self.challenger) if arm))


class Following:
    """Keeps the live runs in memory. One thread looks at the announcement, and another loads what that names.

    Blocks, stock and forgotten users hold from the look on. The runs before answer until the next ones are whole.
    """

    def __init__(self, lake: LakeStore, seconds: float, say: Callable[[str], None]) -> None:
        self._lake, self._seconds, self._say = lake, seconds, say
        self._watched, self._remote = Watched(lake.root / LIVE, _Said.of, seconds / 2), in_store(lake.root)
        self._asked = queue.SimpleQueue[Future[None]]()
        self._looking_since: float | None = None
        self._failures: dict[str, str] = {}
        self._changed, self._stopped = threading.Event(), False
        use_threads(1)
        self._newest = self._loaded = self._watched.now() or _Said.of(from_the_tables(lake))
        self.arms = self._load(self._newest, [])
        self._loader = threading.Thread(target=self._keep_loading, daemon=True)

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep_looking, daemon=True).start()
        self._loader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._changed.set()
        self._loader.join(_STALLED)

    async def look(self) -> None:
        """On a file system, learn of every change that was made before this call, unless the lake does not answer."""
        if not self._remote and self._waited() < PATIENCE:
            self._asked.put(done := Future[None]())
            await asyncio.wait([asyncio.wrap_future(done)], timeout=PATIENCE)

    @property
    def overlay(self) -> Overlay:
        return self._newest.overlay

    @property
    def served(self) -> Announcement:
        """The newest announcement that is served in full."""
        newest, loaded = self._newest, self._loaded
        return (newest if newest.live == loaded.live else loaded).announcement

    @property
    def problem(self) -> str | None:
        """What keeps the service from following the lake."""
        if (waited := self._waited()) > _STALLED:
            return f"the lake has not answered for {waited:.0f} s, so the last known blocks and stock hold"
        return "; ".join(self._failures.copy().values()) or None

    @property
    def behind(self) -> str | None:
        """Why the answers may not be those of the lake's newest state."""
        newest = self._newest.announcement
        if problem := self.problem:
            return problem
        if self._waited() >= PATIENCE:
            return "the lake is slow to answer"
        if self.served is not newest:
            return f"version {newest['version']} is being loaded; its blocks, stock and forgotten users hold already"
        if not newest["in_step"]:
            return "the lists are being written again; if that was cut short, `tailwise block` with no ids finishes it"
        return None

    def _waited(self) -> float:
        since = self._looking_since
        return 0.0 if since is None else time.monotonic() - since

    def _keep_looking(self) -> None:
        while not self._stopped:
            waiting: list[Future[None]] = []
            with suppress(queue.Empty):
                waiting.append(self._asked.get(timeout=self._seconds))
                while True:
                    waiting.append(self._asked.get_nowait())
            self._looking_since = time.monotonic()
            self._trying("look", partial(self._look, polls=not waiting))
            self._looking_since = None
            for done in waiting:
                if done.set_running_or_notify_cancel():
                    done.set_result(None)

    def _look(self, polls: bool) -> None:
        found = self._watched.now()
        if found is None and polls:  # of a lake that only an earlier release has written
            found = _Said.of(from_the_tables(self._lake))
        self._newest = found or self._newest
        if self._newest.live != self._loaded.live and "load" not in self._failures:
            self._changed.set()

    def _keep_loading(self) -> None:
        while not self._stopped:
            self._trying("load", self._catch_up)
            self._changed.wait(self._seconds)
            self._changed.clear()

    def _catch_up(self) -> None:
        if (newest := self._newest).live != self._loaded.live:
            same_rows = newest.announcement["rows"] == self._loaded.announcement["rows"]
            self.arms = self._load(newest, self.arms.runs if same_rows else [])
            self._say(f"Serving run {' and run '.join(own.run_id for own in self.arms.runs)}")
        self._loaded = newest

    def _load(self, said: _Said, loaded: list[LoadedRun]) -> Arms:
        """Load the runs that are named, unless they are among the ``loaded`` ones."""
        if (run_id := said.announcement["run_id"]) is None:
            raise InputError(
                f"{self._lake.root} has no lists to serve; `tailwise run` or `tailwise publish` makes them"
            )
        other, runs = said.announcement.get("challenger"), {own.run_id: own for own in loaded}
        for key in {run_id, other["run_id"] if other else run_id} - runs.keys():
            runs[key] = LoadedRun(self._lake, key, lambda: self.overlay)
        current = Arm(CURRENT, runs[run_id], said.announcement["release"], other and other["test"])
        if other is None:
            return Arms(current)
        return Arms(current, Arm(CHALLENGER, runs[other["run_id"]], other["release"], other["test"]), other["share"])

    def _trying(self, name: str, work: Callable[[], None]) -> None:
        """Note a failure, such as a lake that is out of reach. The next turn tries again."""
        try:
            work()
            self._failures.pop(name, None)
        except Exception as error:
            if (words := first_line(error)) != self._failures.get(name):
                self._say(f"Still serving run {self.arms.current.run.run_id}: {words}")
            self._failures[name] = words
