"""A book in Redis, which any number of machines can share."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import redis

from tailwise.jobs.journal import entries
from tailwise.jobs.journal.entries import Book, E, JournalError

_WAIT_SECONDS = 5
_ADD = """
local last, texts, numbers = KEYS[1], KEYS[2], KEYS[3]
if redis.call('HLEN', texts) >= tonumber(ARGV[1]) then return 0 end
redis.call('SET', last, ARGV[2], 'NX')
for at = 4, #KEYS do
    local number = string.format('%d', redis.call('INCR', last))
    redis.call('HSET', texts, number, ARGV[at - 1])
    redis.call('ZADD', numbers, number, number)
    redis.call('ZADD', KEYS[at], number, number)
end
return 1
"""
_READ = """
local found = {}
for _, number in ipairs(redis.call(ARGV[1], KEYS[2], ARGV[2], ARGV[3], 'LIMIT', 0, ARGV[4])) do
    found[#found + 1] = {number, redis.call('HGET', KEYS[1], number)}
end
return found
"""


def connect(url: str) -> redis.Redis:
    return redis.Redis.from_url(
        url, decode_responses=True, socket_timeout=_WAIT_SECONDS, socket_connect_timeout=_WAIT_SECONDS
    )


def is_durable(server: redis.Redis) -> bool:
    """Tell whether a server writes each change to its disk, as far as it says."""
    with suppress(redis.RedisError):
        persistence: Any = server.info("persistence")
        return bool(persistence["aof_enabled"])
    return True


class RedisBook(Book[E]):
    """A hash holds the entries by their numbers. One sorted set has all the numbers, and one for each user theirs."""

    def __init__(self, server: redis.Redis, prefix: str) -> None:
        self._server, self._prefix = server, prefix
        self._adding, self._reading = server.register_script(_ADD), server.register_script(_READ)

    @cached_property
    def id(self) -> str:
        with self._reaching():
            self._server.set(self._key("id"), uuid.uuid4().hex, nx=True)
            return str(self._server.get(self._key("id")))

    def _add(self, texts: list[tuple[str, str]]) -> bool:
        keys = ["last", "texts", "numbers", *(f"of:{owner}" for owner, _ in texts)]
        values: list[Any] = [entries.MOST_ENTRIES, time.time_ns() // 1000, *(text for _, text in texts)]
        with self._reaching():
            return bool(self._adding(list(map(self._key, keys)), values))

    def _of_owner(self, owner: str, after: int, most: int) -> list[tuple[int, str]]:
        return self._read(f"of:{owner}", "ZREVRANGEBYSCORE", "+inf", f"({after}", most)[::-1]

    def _after(self, after: int, most: int) -> list[tuple[int, str]]:
        return self._read("numbers", "ZRANGEBYSCORE", f"({after}", "+inf", most)

    def _remove(self, keys: list[tuple[int, str]]) -> None:
        numbers = [str(number) for number, _ in keys]
        with self._reaching(), self._server.pipeline() as together:
            together.hdel(self._key("texts"), *numbers)
            together.zrem(self._key("numbers"), *numbers)
            for number, owner in keys:
                together.zrem(self._key(f"of:{owner}"), number)
            together.execute()

    def _erase(self) -> None:
        with suppress(redis.RedisError):  # a managed server may refuse, and rewrites its files by itself
            if is_durable(self._server):
                self._server.bgrewriteaof()

    def _read(self, numbers: str, *command: str | int) -> list[tuple[int, str]]:
        with self._reaching():
            found: Any = self._reading([self._key("texts"), self._key(numbers)], command)
        return [(int(number), text) for number, text in found]

    def _key(self, name: str) -> str:
        return f"{self._prefix}:{name}"

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise JournalError(f"Redis: {error}") from error
