"""A simulated shop that lives day by day, and whose users answer any lists. docs/simulator.md describes it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import SimulateSettings, WorldSettings
from tailwise.recmodels.data.ragged import Bools, Floats, Ints

SLOTS = 10
_MOST_PAIRS = 50_000_000
_START, _DAY = 1_735_689_600, 86_400
_ODDS, _LENIENCY = -3.0, 0.4
"""The mean log-odds of a like, and their standard deviation between users."""
_FEEDBACK, _PERSONAL = 0.4, 0.25
"""The shop's shelves follow an item's sales to this power, and this share of how well it suits the user."""
_FOLLOWED = 0.15
"""The chance that a wholly conforming user takes the top bestseller from a shelf without liking it."""
_ATTENTION = np.arange(1, SLOTS + 1) ** -0.5
"""The chance that a user looks at each slot."""


class World:
    """Users and items are numbered from 0. ``later_days`` after the log still have arrivals."""

    def __init__(self, sizes: SimulateSettings, settings: WorldSettings, seed: int, later_days: int = 0) -> None:
        users, items = sizes.users, sizes.items
        if users * items > _MOST_PAIRS:
            raise InputError(f"a world holds at most {_MOST_PAIRS:,} users × items; simulate.kind=shop has no limit")
        self._settings, self._seed, self.day = settings, seed, 0
        rng, days = np.random.default_rng(seed), settings.days + later_days
        self._tastes = rng.standard_normal((users, sizes.topics))
        traits = np.eye(sizes.topics)[np.arange(items) % sizes.topics] + 0.2 * rng.standard_normal(
            (items, sizes.topics)
        )
        self._traits = traits / np.linalg.norm(traits, axis=1, keepdims=True)
        self._leniency = _LENIENCY * rng.standard_normal(users)
        self._conformity = sizes.conformity * rng.uniform(0, 2, users)
        merit, luck = rng.standard_normal((2, items))
        self.quality = settings.quality * merit
        self.fame = settings.fame * (settings.merit * merit + np.sqrt(1 - settings.merit**2) * luck)
        self.user_arrives, self.item_arrives = (
            rng.integers(days, size=size) * (rng.random(size) < settings.arrivals) for size in (users, items)
        )
        self._taken = np.zeros((users, items), dtype=bool)

    def like_chances(self) -> Floats:
        """Give the truth of today: (users, items) chances that a user likes an item that they look at."""
        odds = _ODDS + self._leniency[:, None] + self.quality + self._suits()
        return np.asarray(1 / (1 + np.exp(-odds)))

    def items(self) -> pa.Table:
        """Give each item's truth, with its mean chance of a like today."""
        columns = {"item_id": named("item", np.arange(len(self.fame))), "quality": self.quality, "fame": self.fame}
        return pa.table(columns | {"arrives": self.item_arrives, "like_rate": self.like_chances().mean(0)})

    def history(self) -> pa.Table:
        """Live through the days of the log, and give their impressions."""
        return pa.concat_tables(self.live_day(self._settings.random_share) for _ in range(self._settings.days))

    def live_day(self, random_share: float = 0.0) -> pa.Table:
        """Show today's visitors the shop's own shelves, and go on to the next day. ``label`` is 1 for what they take.

        The column ``random`` marks the slots whose item was drawn uniformly.
        """
        impressions = self.browse(random_share)
        self.next_day()
        return impressions

    def browse(self, random_share: float = 0.0, share: float = 1.0) -> pa.Table:
        """Show the shop's own shelves to a share of as many users as come on a day."""
        rng = np.random.default_rng([self._seed, self.day, 1])
        visitors = np.flatnonzero(self._come(rng, share))
        sales = self._taken.sum(0)
        closed = np.where(self._taken[visitors] | (self.item_arrives > self.day), -np.inf, 0)
        appeal = self.fame + _FEEDBACK * np.log1p(sales) + _PERSONAL * self._suits()[visitors]
        shelves, at_random = (
            np.argsort(-(closed + each + rng.gumbel(size=closed.shape)))[:, :SLOTS] for each in (appeal, 0)
        )
        random = rng.random(shelves.shape) < random_share
        rows, slots = np.indices(shelves.shape).reshape(2, -1)
        users, items, random = visitors[rows], np.where(random, at_random, shelves).ravel(), random.ravel()
        followed = ~random * _FOLLOWED * self._conformity[users] * np.sqrt(sales[items] / max(sales.max(), 1))
        return self._shown(users, items, slots, followed, rng).append_column("random", pa.array(random))

    def answer(self, lists: pa.Table) -> pa.Table:
        """Show today's visitors their rows of ``recommendations``. ``label`` is 1 for what they look at and like."""
        rng = np.random.default_rng([self._seed, self.day, 2])
        users, items = numbers(lists["user_id"]), numbers(lists["item_id"])
        slots = lists["rank"].to_numpy() - 1
        shown = self._come(rng, 1.0)[users] & (slots < SLOTS)
        return self._shown(users[shown], items[shown], slots[shown], np.zeros(shown.sum()), rng)

    def next_day(self) -> None:
        drift, rng = self._settings.drift, np.random.default_rng([self._seed, self.day, 3])
        self._tastes = np.sqrt(1 - drift) * self._tastes + np.sqrt(drift) * rng.standard_normal(self._tastes.shape)
        self.day += 1

    def _suits(self) -> Floats:
        return np.asarray(self._settings.taste * self._tastes @ self._traits.T)

    def _come(self, rng: np.random.Generator, share: float) -> Bools:
        return np.asarray(
            (rng.random(len(self._tastes)) < share * self._settings.visits) & (self.user_arrives <= self.day)
        )

    def _shown(self, users: Ints, items: Ints, slots: Ints, followed: Floats, rng: np.random.Generator) -> pa.Table:
        looked = rng.random(len(users)) < _ATTENTION[slots]
        wanted = (rng.random(len(users)) < self.like_chances()[users, items]) | (rng.random(len(users)) < followed)
        takes = looked & wanted & ~self._taken[users, items]
        self._taken[users[takes], items[takes]] = True
        seconds = _START + self.day * _DAY + rng.integers(_DAY - SLOTS, size=len(self._tastes))[users] + slots
        times = pa.array(seconds * 10**6, pa.timestamp("us", "UTC"))
        ids = {"user_id": named("user", users), "item_id": named("item", items)}
        return pa.table(ids | {"event_time": times, "rank": slots + 1, "label": takes.astype(np.int8)})


def events_of(impressions: pa.Table) -> pa.Table:
    """Give the log of what was taken."""
    return impressions.filter(pc.field("label") == 1).select(["user_id", "item_id", "event_time"])


def random_of(impressions: pa.Table) -> pa.Table:
    """Give the log of what the shop's own shelves showed at random."""
    return impressions.filter(pc.field("random")).drop_columns("random")


def named(kind: str, numbers: Ints) -> pa.Array:
    return pc.binary_join_element_wise(kind, pa.array(numbers).cast(pa.string()), "-")


def numbers(ids: pa.Array | pa.ChunkedArray) -> Ints:
    """Undo ``named``."""
    return np.asarray(pc.utf8_slice_codeunits(ids, len("user-")).cast(pa.int64()))
