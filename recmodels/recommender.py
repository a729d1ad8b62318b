"""Recommendations from a model folder, with neither Spark nor Ray."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.evaluation.ranker import TopLists
from tailwise.recmodels.store import load_model, load_users


class Recommender:
    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        self._folder = Path(folder)
        self.stored = load_model(self._folder)
        self.ranker = self.stored.model.to(device).ranker()

    def recommend(
        self, history: Sequence[str], user_id: str | None = None, k: int = 10, exclude_seen: bool = True
    ) -> list[tuple[str, float]]:
        """Up to ``k`` (item id, score) pairs, best first, after a history given oldest first.

        Items that the model does not know are ignored, and a user it does not know is scored from the history alone.
        With no known item in the history, the answer is the most popular training items, scored by their counts.
        """
        if k < 1:
            raise ValueError("k must be at least 1")
        known = [self._items[item] for item in history if item in self._items]
        if known:
            user = -1 if user_id is None else self._users.get(user_id, -1)
            lists = self.top(np.array([user]), Ragged.from_lists([known]), k, exclude_seen)
            items, scores = lists.items.values, lists.scores.tolist()
        else:
            counts = self.stored.model.popularity.count
            items = np.argsort(-counts, kind="stable")[:k]
            scores = counts[items].tolist()
        return list(zip(self.stored.item_ids.take(items).to_pylist(), scores, strict=True))

    def top(self, users: Ints, histories: Ragged, k: int, exclude_seen: bool) -> TopLists:
        """The same by indices, for a block of users who all have a history."""
        hidden = histories if exclude_seen else histories.tail(0)
        return self.ranker.top(self.ranker.encode(users, histories), hidden, k, self.stored.knob)

    @cached_property
    def _items(self) -> dict[str, int]:
        return {item: index for index, item in enumerate(self.stored.item_ids.to_pylist())}

    @cached_property
    def _users(self) -> dict[str, int]:
        return dict(zip(*load_users(self._folder).to_pydict().values(), strict=True))
