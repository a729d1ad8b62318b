"""Feeding a run's trend with the events that have been posted since it was made."""

import numpy as np
from xxhash import xxh64_intdigest

from tailwise.jobs.journal.entries import Numbered, PostedEvent
from tailwise.recmodels.recommender import Recommender

_PAIRS, _USERS = 1 << 24, 1 << 22
"""Places in the tables of hashes, which keep the memory bounded. Two that share a place only count a little less."""


class LiveSales:
    """Weighs posted events as the trend does the log's: a user's item counts once, and n items count √n together."""

    def __init__(self, recommender: Recommender, span_events: int) -> None:
        """``span_events`` is how many events fall into a live span."""
        self._recommender, self._span_events = recommender, span_events
        self._had, self._taken = np.zeros(_PAIRS, dtype=bool), np.zeros(_USERS, dtype=np.int32)
        self.last = 0
        """The number of the last event that has been counted."""

    def add(self, events: list[Numbered[PostedEvent]]) -> None:
        own = [entry for _, entry in events if entry["worth"] > 0]
        items, weights = self._recommender.catalogue.numbers([each["item_id"] for each in own]), np.zeros(len(own))
        for place, (event, item) in enumerate(zip(own, items.tolist(), strict=True)):
            user = str(event["user_id"]).encode()
            if item >= 0 and not self._had[pair := xxh64_intdigest(user, item) % _PAIRS]:
                before = int(self._taken[at := xxh64_intdigest(user) % _USERS])
                self._had[pair], self._taken[at] = True, before + 1
                weights[place] = (before + 1) ** 0.5 - before**0.5
        if weights.any():
            self._recommender.sold(items[weights > 0], weights[weights > 0], self._span_events)
        self.last = events[-1].number
