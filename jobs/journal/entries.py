"""What a journal holds, and what every store of one can do."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Generic, NamedTuple, NotRequired, TypedDict, TypeVar

from tailwise.recmodels.data.ids import user_hash

MOST_ENTRIES = 20_000_000
"""A book that holds so many takes no more, until a night has emptied it."""
_PAGE = 20_000


class JournalError(Exception):
    """The journal cannot be reached or written."""


class Entry(TypedDict):
    """What all entries have. Times are Unix microseconds."""

    user_id: str | None
    time: int
    received: int
    list_id: str | None


class PostedEvent(Entry):
    """An event, with its ids as the lake spells them."""

    item_id: str
    worth: float
    """By the settings of its user's release: how much it counts, 0 if it does not, and -1 for a dislike."""
    event_type: NotRequired[str]
    rating: NotRequired[float]
    weight: NotRequired[float]
    basket: NotRequired[str]


class ServedList(Entry):
    """An answer. docs/lake.md explains the fields, which are those of the table ``served``."""

    release: int | None
    run_id: str
    test: int | None
    arm: str
    placement: str
    item_ids: list[str]
    propensities: list[float | None] | None


E = TypeVar("E", bound=Entry)


class Numbered(NamedTuple, Generic[E]):
    """An entry with its place in its book."""

    number: int
    entry: E


class Book(ABC, Generic[E]):
    """Entries of one kind, which any process can add and read.

    They are numbered as they are stored. A new book starts from the time in microseconds, so that numbers go on
    rising even if it is lost and made anew.
    """

    @property
    @abstractmethod
    def id(self) -> str:
        """Tells this book's numbers from another's."""

    def add(self, entries: Sequence[E]) -> None:
        """Store all of these, or none."""
        if not self._add([(_owner(each), json.dumps(each)) for each in entries]):
            raise JournalError(f"it is full, with {MOST_ENTRIES:,} entries; `tailwise run` takes them into the lake")

    def of_user(self, user_id: str, after: int, most: int) -> list[E]:
        """Give a user's newest entries after a number, oldest first."""
        return [json.loads(text) for _, text in self._of_owner(user_hash(user_id), after, most)]

    def pages(self, after: int) -> Iterator[list[Numbered[E]]]:
        """Give the entries after a number, some at a time. Those that come meanwhile may be left for the next call."""
        while page := self._after(after, _PAGE):
            yield [Numbered(after := number, json.loads(text)) for number, text in page]
            if len(page) < _PAGE:
                return

    def remove(self, entries: Iterable[Numbered[E]]) -> None:
        if keys := [(number, _owner(entry)) for number, entry in entries]:
            self._remove(keys)

    def forget(self, forgotten: Mapping[str, datetime]) -> int:
        """Erase and count what some users, given by their hashes, did before they were forgotten."""
        gone = [
            (number, owner)
            for owner, when in forgotten.items()
            for number, text in self._of_owner(owner, 0, MOST_ENTRIES)
            if is_from_before(json.loads(text), when)
        ]
        if gone:
            self._remove(gone)
        if forgotten:  # whose earlier entries may have been removed, and still lie in a file
            self._erase()
        return len(gone)

    @abstractmethod
    def _add(self, texts: list[tuple[str, str]]) -> bool:
        """Store texts with their owners, unless the book is full."""

    @abstractmethod
    def _of_owner(self, owner: str, after: int, most: int) -> list[tuple[int, str]]: ...

    @abstractmethod
    def _after(self, after: int, most: int) -> list[tuple[int, str]]: ...

    @abstractmethod
    def _remove(self, keys: list[tuple[int, str]]) -> None:
        """Remove entries by their numbers and owners."""

    @abstractmethod
    def _erase(self) -> None:
        """Have the store's files lose what was removed."""


class Journal(NamedTuple):
    """A book of events, of which each is on the disk before it is acknowledged, and one of lists."""

    events: Book[PostedEvent]
    lists: Book[ServedList]

    def forget(self, forgotten: Mapping[str, datetime]) -> int:
        return self.events.forget(forgotten) + self.lists.forget(forgotten)


def is_from_before(entry: Entry, when: datetime) -> bool:
    """Tell whether an entry happened, or was received, by some time."""
    return min(entry["time"], entry["received"]) <= when.timestamp() * 10**6


def _owner(entry: Entry) -> str:
    return "" if entry["user_id"] is None else user_hash(entry["user_id"])
