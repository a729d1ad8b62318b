"""Finding a lake's journal."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

from tailwise.jobs.config.serving import ServeSettings
from tailwise.jobs.errors import JobError
from tailwise.jobs.journal.entries import Journal
from tailwise.jobs.journal.in_sqlite import SQLiteBook
from tailwise.jobs.lake import LakeStore
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import in_store


def journal_of(
    lake: LakeStore, settings: ServeSettings, makes: bool = False, say: Callable[[str], None] | None = None
) -> Journal | None:
    """Give the journal that the settings name, or the lake's own, if there is one or the caller ``makes`` it."""
    place = settings.journal
    if place is False or (place is None and in_store(lake.root)):
        return None
    if place and settings.journal_in_redis:
        return _in_redis(lake, place, say)
    folder = lake.root / "journal" if place is None else Path(place).expanduser() / _name_of(lake)
    if not (makes or folder.exists()):
        return None
    return Journal(SQLiteBook(folder / "events.sqlite", True), SQLiteBook(folder / "lists.sqlite", False))


def _in_redis(lake: LakeStore, url: str, say: Callable[[str], None] | None) -> Journal:
    if not importlib.util.find_spec("redis"):
        raise JobError("a journal in Redis needs its client: install Tailwise with its extra `serve`")
    from tailwise.jobs.journal.in_redis import RedisBook, connect, is_durable

    try:
        server = connect(url)
    except ValueError:  # whose message may repeat the password
        raise InputError("serve.journal is no URL of Redis, such as redis://localhost:6379/0") from None
    if say and not is_durable(server):
        say("Redis runs without `appendonly yes`, so it would lose acknowledged events if it were killed")
    prefix = f"tailwise:{_name_of(lake)}"
    return Journal(RedisBook(server, f"{prefix}:events"), RedisBook(server, f"{prefix}:lists"))


def _name_of(lake: LakeStore) -> str:
    """Name a lake wherever it is mounted, so that two which are given one place never take each other's entries."""
    return str(lake.table("steps").metadata().id)
