"""Each user's votes along their items' links, summed in a hash table that stays in the cache. A sort is far slower.

Only loops over single values are used here, since anything else takes Numba seconds to compile.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwise.recmodels.data.ragged import Bools, Ints
from tailwise.recmodels.kernels.compiling import Array, kernel


class Voters(NamedTuple):
    """The events of a block of users, user by user, with each one's say in two votes, and the catalogue's links."""

    offsets: Ints
    items: Ints
    says: Array
    others: NDArray[np.int32]
    weights: Array


class Table(NamedTuple):
    """Holds one user's two sums for each item. The kernels take it empty, and leave it so."""

    keys: NDArray[np.int32]
    """An item, or -1."""
    sums: Array
    used: NDArray[np.int32]
    """The slots that hold an item."""


def table_for(voters: Voters) -> Table:
    most = min(int(np.diff(voters.offsets).max(initial=0)) * voters.others.shape[1], len(voters.others)) + 1
    size = 2 << most.bit_length()
    return Table(np.full(size, -1, np.int32), np.zeros((size, 2), np.float32), np.empty(most, np.int32))


@kernel
def best(voters: Voters, table: Table, starts: Ints, hidden: Ints, closed: Bools, found: Ints, votes: Array) -> None:
    """Write the (users, 2, n) best items by each vote, and their ``votes``, which start as zeros.

    Each user's ``hidden`` items are left out, and the ``closed`` ones if any are marked. Among equals the first wins.
    """
    (keys, sums, used), last = table, found.shape[2] - 1
    for user in range(len(found)):
        count = _voted(voters, user, table)
        for entry in range(starts[user], starts[user + 1]):
            slot = _slot(keys, hidden[entry])
            sums[slot, 0] = sums[slot, 1] = 0
        for vote in range(2):
            items, values = found[user, vote], votes[user, vote]
            for entry in range(count):
                value, place = sums[used[entry], vote], last
                if value > values[last] and not (len(closed) and closed[keys[used[entry]]]):
                    while place and values[place - 1] < value:
                        items[place], values[place] = items[place - 1], values[place - 1]
                        place -= 1
                    items[place], values[place] = keys[used[entry]], value
        _clear(table, count)


@kernel
def at(voters: Voters, table: Table, rows: Ints, items: Ints, order: Ints, found: Array) -> None:
    """Write each pair's two votes, and then its user's greatest of each. The ``order`` of the pairs is by user."""
    (keys, sums, used), user, count = table, -1, 0
    first = second = np.float32(0)
    for pair in order:
        if rows[pair] != user:
            _clear(table, count)
            user, first, second = rows[pair], np.float32(0), np.float32(0)
            count = _voted(voters, user, table)
            for entry in range(count):
                first, second = max(first, sums[used[entry], 0]), max(second, sums[used[entry], 1])
        slot = _slot(keys, items[pair])
        found[pair, 0], found[pair, 1], found[pair, 2], found[pair, 3] = sums[slot, 0], sums[slot, 1], first, second
    _clear(table, count)


@kernel
def _slot(keys: NDArray[np.int32], item: int) -> int:
    """Find the item's slot, or the free one that it would take."""
    slot = (item * 0x9E3779B1 >> 14) & (len(keys) - 1)
    while keys[slot] != item and keys[slot] >= 0:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@kernel
def _voted(voters: Voters, user: int, table: Table) -> int:
    """Add up one user's votes, and count the items that got one."""
    (keys, sums, used), (offsets, items, says, others, weights), count = table, voters, 0
    for event in range(offsets[user], offsets[user + 1]):
        item, first, second = items[event], says[event, 0], says[event, 1]
        for link in range(others.shape[1]):
            slot = _slot(keys, others[item, link])
            used[count] = slot
            count += keys[slot] < 0
            keys[slot] = others[item, link]
            sums[slot, 0] += weights[item, link] * first
            sums[slot, 1] += weights[item, link] * second
    return count


@kernel
def _clear(table: Table, count: int) -> None:
    for entry in range(count):
        slot = table.used[entry]
        table.keys[slot], table.sums[slot, 0], table.sums[slot, 1] = -1, 0, 0
