"""What lists are asked for: a batch of users, and what all their lists must keep to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from tailwise.recmodels.data.attributes import Attributes, Column
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged

ExcludeSeen = bool | Literal["mostly"]
"""Whether lists leave out what their user has had. ``mostly`` lets ``REPEATS_IN_TEN`` places hold such an item."""
K = 10
"""The length of the lists by which the default model is fitted and judged."""
REPEATS_IN_TEN = 3
JOBS = DISCOVERIES, REPEATS = "discoveries", "repeats"
LAST_PAGE = 25
"""A page costs as much as all pages up to it."""
USER_BLOCK = 256
_BLOCK_SCORES = 1 << 27
"""The most users × items in a block, as some sources hold a score for each."""


@dataclass(frozen=True)
class Exploring:
    """Asks for some slots of the lists to go to items drawn at random."""

    share: float
    weights: Floats
    """Each item is drawn in proportion to its own."""
    seed: tuple[int, ...]


@dataclass(frozen=True)
class Query:
    """A batch of users who are to get lists. Items are numbered as in the recommender's catalogue."""

    rows: Ints
    """In the model's user table, or -1."""
    histories: Ragged
    attributes: Attributes
    """Of the users, with their ids."""
    k: int = 10
    exclude_seen: ExcludeSeen = True
    excluded: Bools | None = None
    """Marks the items that no list may hold."""
    exploring: Exploring | None = None
    disliked: Ragged | None = None
    """The items that each user has disliked or returned, or has had on an earlier page. No list holds them."""
    boosts: Floats | None = None
    """What is added to each item's score."""
    most_per: Mapping[str, int] | None = None
    diversity: float | None = None
    """These two stand in for the rules of their names."""
    kind: str = "for_you"
    """Of the placement."""
    knob: float | None = None
    """For a kind that the model does not rank, in place of its usual one."""
    baskets: Ragged | None = None
    """What each user has in hand, apart from their history."""
    prices: Floats | None = None
    """What live traffic adds to each item's price."""
    within: str | None = None
    """The one value, such as a category, to which a filter keeps the lists."""

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def concat(cls, parts: Sequence["Query"]) -> "Query":
        """Join the users of some queries, who have attributes of the same names."""
        columns = {
            name: Column(column.kind, pa.concat_arrays([part.attributes.columns[name].lists for part in parts]))
            for name, column in parts[0].attributes.columns.items()
        }
        attributes = Attributes(pa.concat_arrays([part.attributes.ids for part in parts]), columns)
        rows = np.concatenate([part.rows for part in parts])
        disliked = [part.histories.tail(0) if part.disliked is None else part.disliked for part in parts]
        return cls(
            rows, Ragged.concat([part.histories for part in parts]), attributes, disliked=Ragged.concat(disliked)
        )

    def take(self, some: Ints) -> "Query":
        """Ask the same for some of the users."""
        columns = {name: column.take(some) for name, column in self.attributes.columns.items()}
        attributes = Attributes(self.attributes.ids.take(some), columns)
        histories, disliked = self.histories.take(some), None if self.disliked is None else self.disliked.take(some)
        own = replace(self, rows=self.rows[some], histories=histories, attributes=attributes, disliked=disliked)
        return own if self.baskets is None else replace(own, baskets=self.baskets.take(some))

    def levels(self, closed: Bools) -> list[Bools]:
        """For each level of boost, mark all other items too. The best of each level then hold the best of all."""
        if self.boosts is None:
            return [closed]
        return [closed | (self.boosts != level) for level in np.unique(self.boosts[~closed])]

    def after(self, shown: Ragged) -> "Query":
        """Ask for the page that follows one with these items."""
        return replace(self, disliked=shown if self.disliked is None else self.disliked.joined(shown))


def earlier_pages(page: int) -> range:
    """Count off the pages before one."""
    if not (isinstance(page, int | np.integer) and 1 <= page <= LAST_PAGE):
        raise ValueError(f"page must be a whole number from 1 to {LAST_PAGE}")
    return range(page - 1)


def most_repeats(k: int) -> int:
    """Give how many repeats a mixed list of ``k`` may hold."""
    return REPEATS_IN_TEN * k // 10


def list_length(k: int) -> int:
    if k < 1:
        raise ValueError("k must be at least 1")
    return k


def user_blocks(rows: Ints, histories: Ragged, items: int = 1, room: int = 1) -> Iterator[Ints]:
    """Cut users into blocks with histories of like length, so that an encoder pads little. ``room`` is a ranker's."""
    rows = rows[np.argsort(histories.lengths[rows], kind="stable")]
    size = room * max(1, min(USER_BLOCK, _BLOCK_SCORES // items))
    for start in range(0, len(rows), size):
        yield rows[start : start + size]
