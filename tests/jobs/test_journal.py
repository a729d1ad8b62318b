"""A book of the journal, in SQLite and in a real Redis."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tailwise.jobs.journal import entries
from tailwise.jobs.journal.entries import JournalError
from tailwise.jobs.journal.in_redis import RedisBook, connect
from tailwise.jobs.journal.in_sqlite import SQLiteBook
from tailwise.recmodels.data.ids import user_hash
from tests.jobs.service import redis_server, until
from tests.jobs.shop import ODD


@pytest.fixture(params=["sqlite", "redis"])
def opened(request, tmp_path):
    """Opens the same book anew, as another process would."""
    if request.param == "sqlite":
        yield lambda: SQLiteBook(tmp_path / "book.sqlite", True)
    else:
        with redis_server(tmp_path) as url:
            yield lambda: RedisBook(connect(url), "book")


def event(user, item, at=1):
    return {"user_id": user, "item_id": item, "time": at, "received": at}


def read(book, after=0):
    return [each for page in book.pages(after) for each in page]


def test_writers_side_by_side_lose_nothing_and_every_reader_sees_one_order(opened, monkeypatch):
    monkeypatch.setattr(entries, "_PAGE", 7)

    def write(user):
        book = opened()
        for n in range(0, 30, 3):
            book.add([event(user, item) for item in range(n, n + 3)])
        return book.id

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(write, ODD))) == 1
    book, everything = opened(), read(opened())
    assert [number for number, _ in everything] == list(range(everything[0].number, everything[0].number + 120))
    assert read(book, everything[99].number) == everything[100:]
    for user in ODD:
        assert [each["item_id"] for each in book.of_user(user, 0, 100)] == list(range(30))
        assert [each["item_id"] for each in book.of_user(user, 0, 2)] == [28, 29]
        assert book.of_user(user, everything[-1].number, 100) == []


def test_numbers_go_on_rising_after_all_entries_have_left(opened):
    (book := opened()).add([event("a", "x"), event(None, "y")])
    book.remove(first := read(book))
    assert read(book) == book.of_user("a", 0, 10) == []
    book.add([event("a", "z")])
    assert [each.entry["item_id"] for each in read(book, first[-1].number)] == ["z"]


def test_a_full_book_takes_nothing_until_it_is_emptied(opened, monkeypatch):
    monkeypatch.setattr(entries, "MOST_ENTRIES", 2)
    (book := opened()).add([event("a", "x"), event("a", "y")])
    with pytest.raises(JournalError, match="it is full"):
        book.add([event("a", "z")])
    book.remove(read(book)[:1])
    book.add([event("a", "z")])
    assert [each["item_id"] for each in book.of_user("a", 0, 10)] == ["y", "z"]


def test_a_forgotten_users_entries_leave_the_disk_and_their_later_ones_stay(opened, tmp_path):
    now = time.time_ns() // 1000
    ahead = event("secret-user", "secret-item", now + 10**9) | {"received": now}
    (book := opened()).add([event("secret-user", "secret-item", now), ahead, event("b", "x", now)])
    when = datetime.now(UTC)
    book.add([event("secret-user", "later", now + 10**8)])

    def on_disk():
        try:
            return any(b"secret-item" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
        except FileNotFoundError:  # while Redis swaps its files
            return True

    assert on_disk()
    assert book.forget({user_hash("secret-user"): when}) == 2
    assert [each.entry["item_id"] for each in read(book)] == ["x", "later"]
    until(lambda: not on_disk(), 20)


def test_what_redis_has_acknowledged_survives_its_kill(tmp_path):
    with redis_server(tmp_path) as url:
        (book := RedisBook(connect(url), "book")).add([event("a", "x")])
    with pytest.raises(JournalError, match="Redis"):
        book.add([event("a", "y")])
    with redis_server(tmp_path, int(url.split(":")[2].removesuffix("/0"))):
        assert [each.entry["item_id"] for each in read(book)] == ["x"]
