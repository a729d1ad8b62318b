"""A book in a file of SQLite, which the processes of one machine can share."""

import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from tailwise.jobs.journal import entries
from tailwise.jobs.journal.entries import Book, E, JournalError

_TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS book (id TEXT NOT NULL, last INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS entries (number INTEGER PRIMARY KEY, owner TEXT NOT NULL, entry TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS by_owner ON entries (owner, number);
"""
_WAIT_SECONDS = 10


class SQLiteBook(Book[E]):
    """Each thread has a connection of its own. A ``durable`` book waits for the disk, and so survives a power cut."""

    def __init__(self, file: Path, durable: bool) -> None:
        self._file, self._durable, self._local = file, durable, threading.local()

    @cached_property
    def id(self) -> str:
        with self._connection() as book:
            return str(book.execute("SELECT id FROM book").fetchone()[0])

    def _add(self, texts: list[tuple[str, str]]) -> bool:
        with self._connection() as book:
            book.execute("BEGIN IMMEDIATE")
            last, first = book.execute("SELECT last, (SELECT min(number) FROM entries) FROM book").fetchone()
            if texts and first is not None and last - first + 1 >= entries.MOST_ENTRIES:
                return False
            rows = [(number, *each) for number, each in enumerate(texts, start=last + 1)]
            book.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
            book.execute("UPDATE book SET last = ?", (last + len(rows),))
        return True

    def _of_owner(self, owner: str, after: int, most: int) -> list[tuple[int, str]]:
        with self._connection() as book:
            newest = "SELECT number, entry FROM entries WHERE owner = ? AND number > ? ORDER BY number DESC LIMIT ?"
            return book.execute(newest, (owner, after, most)).fetchall()[::-1]

    def _after(self, after: int, most: int) -> list[tuple[int, str]]:
        with self._connection() as book:
            following = "SELECT number, entry FROM entries WHERE number > ? ORDER BY number LIMIT ?"
            return book.execute(following, (after, most)).fetchall()

    def _remove(self, keys: list[tuple[int, str]]) -> None:
        with self._connection() as book:
            book.executemany("DELETE FROM entries WHERE number = ? AND owner = ?", keys)

    def _erase(self) -> None:
        with self._connection() as book:
            book.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """Give this thread's connection. What is written through it is committed when the block ends."""
        try:
            if not hasattr(self._local, "book"):
                self._local.book = self._opened()
            with self._local.book:
                yield self._local.book
        except (sqlite3.Error, OSError) as error:
            raise JournalError(f"{self._file}: {error}") from error

    def _opened(self) -> sqlite3.Connection:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._file.with_suffix(".lock"), _WAIT_SECONDS):  # a change to WAL does not wait for another
            book = sqlite3.connect(self._file, _WAIT_SECONDS)
            book.executescript(f"PRAGMA secure_delete = ON; PRAGMA synchronous = {1 + self._durable}; {_TABLES}")
            with book:
                new = uuid.uuid4().hex, time.time_ns() // 1000
                book.execute("INSERT INTO book SELECT ?, ? WHERE NOT EXISTS (SELECT 1 FROM book)", new)
        return book
