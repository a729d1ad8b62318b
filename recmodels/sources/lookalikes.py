"""Lists for users with no history: what users with the same attributes took more often than everyone did."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, offsets_of, spans

LIFTS = pa.schema({"token": pa.int64(), "item_id": pa.string(), "lift": pa.float32()})
_PRIOR = 5.0
"""Takes that are added to those seen and those expected, so that a small group says little."""
_FEWEST_USERS = 5
"""An attribute's value that fewer users have is left out, as it would tell what one of them took."""
_ITEMS = 500
"""Kept for each value."""


def taken_by_token(tokens: Ragged, histories: Ragged) -> pa.Table:
    """Count for each token of some users who took each item. Item -1 counts the users, and token -1 is everyone's."""
    own = histories.distinct()
    has = Ragged(tokens.values + 1, tokens.offsets).joined(Ragged(np.zeros(len(own), int), np.arange(len(own) + 1)))
    has = has.keep(own.lengths[has.rows] > 0)
    items = own.values[spans(own.offsets[has.rows], own.lengths[has.rows])]
    pairs = {
        "token": np.append(np.repeat(has.values, own.lengths[has.rows]), has.values) - 1,
        "item": np.append(items, np.full(len(has.values), -1)),
    }
    return summed([pa.table(pairs | {"users": np.ones(len(pairs["item"]), np.int64)})])


def summed(counts: list[pa.Table]) -> pa.Table:
    found = pa.concat_tables(counts).group_by(["token", "item"]).aggregate([("users", "sum")])
    return found.rename_columns({"users_sum": "users"}).select(["token", "item", "users"])


def lifts_of(counts: pa.Table, item_ids: pa.Array) -> pa.Table:
    """Give ``LIFTS``: the logarithm of how much more often a token's users took an item than everyone did."""
    counts = counts.sort_by([("token", "ascending"), ("users", "descending"), ("item", "ascending")])
    tokens, items, users = (counts[name].to_numpy() for name in ("token", "item", "users"))
    groups = np.unique(tokens, return_inverse=True)[1]
    taken, everyone = items >= 0, (tokens < 0) & (items >= 0)
    shares = np.bincount(items[everyone], users[everyone], len(item_ids)) / max(users[everyone].sum(), 1)
    expected = np.bincount(groups, users * taken)[groups] * shares[items]
    places = np.arange(len(groups)) - offsets_of(np.bincount(groups))[groups]
    kept = taken & (tokens >= 0) & (places <= _ITEMS) & (np.bincount(groups, users * ~taken)[groups] >= _FEWEST_USERS)
    lifts = np.log((users + _PRIOR) / (expected + _PRIOR))
    return pa.table([tokens[kept], item_ids.take(items[kept]), lifts[kept].astype(np.float32)], schema=LIFTS)


class LookAlikes:
    """How much more often than everyone the users with some attributes took each item."""

    def __init__(self, lifts: pa.Table, item_ids: pa.Array) -> None:
        items = indices_in(lifts["item_id"], item_ids)
        self._size, tokens = len(item_ids), lifts["token"].to_numpy()[items >= 0]
        self._tokens: Ints = tokens
        self._items, self._lifts = items[items >= 0], lifts["lift"].to_numpy()[items >= 0]

    def lifts(self, tokens: Ragged) -> NDArray[np.float32]:
        """Give the (users, items) sums of the lifts of each user's tokens, which are shrunk as they overlap."""
        starts, ends = (np.searchsorted(self._tokens, tokens.values, side) for side in ("left", "right"))
        at, rows = spans(starts, ends - starts), np.repeat(tokens.rows, ends - starts)
        weights: Floats = self._lifts[at] / np.sqrt(tokens.count(ends > starts)[rows])
        sums = np.bincount(rows * self._size + self._items[at], weights, len(tokens) * self._size)
        return sums.reshape(len(tokens), self._size).astype(np.float32)
