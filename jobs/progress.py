"""How a job says what it is doing. Jobs never print: the command shows this, and a program's logging can."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int, str], None]
"""Takes how much is done, and a few words on it."""

_log = logging.getLogger("tailwise")


def printable(text: str) -> str:
    """Escape a user's text, so that it cannot steer a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


class Progress:
    """Sends a job's progress to the logger ``tailwise``."""

    def say(self, text: str) -> None:
        _log.info("%s", text)

    @contextmanager
    def bar(self, title: str, total: int | None = None) -> Iterator[Advance]:
        """Announce a step of ``total`` parts, and give the function that reports on it."""

        def advance(done: int, words: str) -> None:
            if words:
                self.say(f"{title}: {words}")

        advance(0, "started")
        yield advance
