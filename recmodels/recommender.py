"""Recommendations from a model folder, with neither Spark nor Ray."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from pathlib import Path

import numpy as np
import pyarrow as pa

from tailwise.recmodels.data.ragged import Bools, Ints, Ragged
from tailwise.recmodels.evaluation.ranker import TopLists
from tailwise.recmodels.serving import Fallback, Serving
from tailwise.recmodels.store import load_model, load_users, served_folder

Id = str | int


class Recommender:
    """Answers single requests from a stored model.

    A history is given oldest first. Items in it that the model does not know are ignored. A model's ids are text, and
    a whole number stands for its digits.

    A user whom the model does not know is scored from the history alone. With no known item in the history, the
    ``fallback`` answers: the most popular training items, scored by their counts, or with ``"none"`` nothing.

    If the folder holds a final fit, which has learned from the held-out events too, that answers, unless ``final`` is
    false. A history's ``times``, in Unix seconds, matter only to a model with ``time_gaps``.
    """

    def __init__(
        self, folder: str | Path, device: str = "cpu", fallback: Fallback = "most_popular", final: bool = True
    ) -> None:
        folder = Path(folder) if isinstance(folder, str) else folder
        self.folder, self._fallback = served_folder(folder) if final else folder, fallback
        self.stored = load_model(self.folder)
        self.ranker = self.stored.model.to(device).ranker()
        self.serving = Serving(self.stored, self.ranker)

    def recommend(
        self,
        history: Sequence[Id],
        user_id: Id | None = None,
        k: int = 10,
        exclude_seen: bool | None = None,
        allow: Iterable[Id] | None = None,
        block: Iterable[Id] | None = None,
        times: Sequence[int] | None = None,
    ) -> list[tuple[str, float]]:
        """Up to ``k`` (item id, score) pairs, best first, of the allowed items that are not blocked.

        By default seen items are left out, unless the model's blend has signals for repeats.
        """
        if exclude_seen is None:
            exclude_seen = not self.stored.model.settings.blend.weighs_repeats
        barred = self.barred(allow, block)
        users, histories = self.user_rows([user_id]), self._history(history, times)
        return self._pairs(self.serving.lists(users, histories, list_length(k), exclude_seen, barred, self._fallback))

    def score(
        self,
        history: Sequence[Id],
        items: Sequence[Id],
        user_id: Id | None = None,
        times: Sequence[int] | None = None,
    ) -> list[float | None]:
        """A score for each item, as in a top list. None for an item that the model does not know."""
        users, histories = self.user_rows([user_id]), self._history(history, times)
        asked = id_texts(items)
        found = self.serving.scores(users, histories, self._known(asked), self._fallback)
        scores = dict(zip((item for item in asked if item in self._items), found.tolist(), strict=True))
        return [None if math.isnan(scores.get(item, math.nan)) else scores[item] for item in asked]

    def similar(
        self, item_id: Id, k: int = 10, allow: Iterable[Id] | None = None, block: Iterable[Id] | None = None
    ) -> list[tuple[str, float]]:
        """Up to ``k`` (item id, similarity) pairs, best first. An item that training never met has none."""
        return self._pairs(
            self.serving.similar(self._known([item_id]).values, list_length(k), self.barred(allow, block))
        )

    def top(self, users: Ints, histories: Ragged, k: int, exclude_seen: bool) -> TopLists:
        """Do as ``recommend``, by indices."""
        return self.serving.lists(users, histories, k, exclude_seen, None, self._fallback)

    def user_rows(self, user_ids: Iterable[Id | None]) -> Ints:
        """-1 for a user who has no row in the model."""
        return np.array(
            [-1 if user is None else self._users.get(id_text(user), -1) for user in user_ids], dtype=np.int64
        )

    def barred(self, allow: Iterable[Id] | None, block: Iterable[Id] | None) -> Bools | None:
        if allow is None and block is None:
            return None
        barred = np.full(len(self._items), allow is not None)
        for items, value in ((allow, False), (block, True)):
            barred[self._known(() if items is None else items).values] = value
        return barred

    def _known(self, items: Iterable[Id]) -> Ragged:
        return Ragged.from_lists([[self._items[item] for item in id_texts(items) if item in self._items]])

    def _history(self, items: Sequence[Id], times: Sequence[int] | None) -> Ragged:
        items = id_texts(items)
        if times is None:
            return self._known(items)
        if len(times) != len(items):
            raise ValueError(f"the history has {len(items)} items but {len(times)} times")
        known = [time for item, time in zip(items, times, strict=True) if item in self._items]
        return replace(self._known(items), times=np.array(known, dtype=np.int64))

    def _pairs(self, lists: TopLists) -> list[tuple[str, float]]:
        return list(zip(self.stored.item_ids.take(lists.items.values).to_pylist(), lists.scores.tolist(), strict=True))

    @cached_property
    def _items(self) -> dict[str, int]:
        return {item: index for index, item in enumerate(self.stored.item_ids.to_pylist())}

    @cached_property
    def _users(self) -> dict[str, int]:
        return dict(zip(*load_users(self.folder).to_pydict().values(), strict=True))


def list_length(k: int) -> int:
    if k < 1:
        raise ValueError("k must be at least 1")
    return k


def id_texts(ids: Iterable[Id] | Id) -> list[str]:
    """Give ids as a model holds them. A lone id is a list of one."""
    if isinstance(ids, Mapping) or hasattr(ids, "columns"):
        raise TypeError(f"give a list of ids, or one column, not a {type(ids).__name__}")
    return [id_text(each) for each in (ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids])]


def id_text(one: object) -> str:
    """Give one id as a model holds it."""
    one = one.as_py() if isinstance(one, pa.Scalar) else one
    if isinstance(one, str):
        return one
    if isinstance(one, Real) and not isinstance(one, bool) and one % 1 == 0:
        return str(int(one))  # type: ignore[call-overload]
    raise TypeError(f"an id must be text or a whole number, not {one!r}")
