"""Recommendations from a model folder, with neither Spark nor Ray."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tailwise.recmodels.data.attributes import TEXTS, Attributes, Column
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Bools, Ints, Ragged
from tailwise.recmodels.models.store import load_model, load_users, served_folder
from tailwise.recmodels.policy.blocks import BLOCKS, Blocks
from tailwise.recmodels.policy.lister import Ask, Lister
from tailwise.recmodels.policy.policy import load_policy
from tailwise.recmodels.policy.scorer import Askers
from tailwise.recmodels.policy.serving import Fallback, Serving

Id = str | int


class Recommender:
    """Answers single requests from a stored model.

    A history is given oldest first. Items in it that the model does not know are ignored. A model's ids are text, and
    a whole number stands for its digits.

    A user whom the model does not know is scored from the history alone. With no known item in the history, the
    ``fallback`` answers: the most popular training items, scored by their counts, or with ``"none"`` nothing.

    If the folder holds a final fit, which has learned from the held-out events too, that answers, unless ``final`` is
    false. A history's ``times``, in Unix seconds, matter only to a model with ``time_gaps``.

    Answers follow the catalogue, the rules and the prices with which the run's lists were written, and in a lake its
    blocks as they stand at each request.
    """

    def __init__(
        self, folder: str | Path, device: str = "cpu", fallback: Fallback = "most_popular", final: bool = True
    ) -> None:
        folder = Path(folder) if isinstance(folder, str) else folder
        self.folder, self._fallback = served_folder(folder) if final else folder, fallback
        self.stored = load_model(self.folder)
        self.ranker = self.stored.model.to(device).ranker()
        self.serving = Serving(self.stored, self.ranker)
        self._home, self._blocks = folder, Blocks(folder.parent.parent / BLOCKS)

    def recommend(
        self,
        history: Sequence[Id],
        user_id: Id | None = None,
        k: int = 10,
        exclude_seen: bool | None = None,
        allow: Iterable[Id] | None = None,
        block: Iterable[Id] | None = None,
        times: Sequence[int] | None = None,
        attributes: Mapping[str, object] | None = None,
        worth: Sequence[float] | None = None,
    ) -> list[tuple[str, float]]:
        """Up to ``k`` (item id, score) pairs, best first, of the allowed items that are not blocked.

        By default seen items are left out as in the run's lists. ``attributes`` are the user's, in place of any that
        are stored, and ``worth`` says how much each event of the history counts.
        """
        asker = self.asker(history, user_id, times, attributes, worth)
        return self.recommend_together([asker], k, exclude_seen, allow, block)[0]

    def recommend_together(
        self,
        askers: Sequence[Askers],
        k: int = 10,
        exclude_seen: bool | None = None,
        allow: Iterable[Id] | None = None,
        block: Iterable[Id] | None = None,
    ) -> list[list[tuple[str, float]]]:
        """Do as ``recommend`` for several users, from ``asker``. That costs little more than one does."""
        if exclude_seen is None:
            exclude_seen = self.lister.policy.exclude_seen
        if exclude_seen is None:
            exclude_seen = not self.stored.model.settings.blend.weighs_repeats
        ask = Ask(list_length(k), exclude_seen, self._barred(allow, block), self._fallback)
        alike: dict[object, list[int]] = {}
        for place, own in enumerate(askers):
            shape = own.histories.times is None, own.histories.worth is None, *own.attributes.columns
            alike.setdefault(shape, []).append(place)
        found: dict[int, list[tuple[str, float]]] = {}
        for places in alike.values():
            lists = self.lister.lists(Askers.concat([askers[place] for place in places]), ask)
            pairs, offsets = self._pairs(lists), lists.items.offsets
            found |= {place: pairs[offsets[row] : offsets[row + 1]] for row, place in enumerate(places)}
        return [found[place] for place in range(len(askers))]

    def score(
        self,
        history: Sequence[Id],
        items: Sequence[Id],
        user_id: Id | None = None,
        times: Sequence[int] | None = None,
    ) -> list[float | None]:
        """A score for each item, as in a top list. None for an item that the model does not know."""
        asked = id_texts(items)
        found = self.lister.scores(self.asker(history, user_id, times), self._known(asked), self._fallback)
        scores = dict(zip((item for item in asked if item in self._items), found.tolist(), strict=True))
        return [None if math.isnan(scores.get(item, math.nan)) else scores[item] for item in asked]

    def similar(
        self, item_id: Id, k: int = 10, allow: Iterable[Id] | None = None, block: Iterable[Id] | None = None
    ) -> list[tuple[str, float]]:
        """Up to ``k`` (item id, similarity) pairs, best first. An item with no events has them by its features."""
        return self._pairs(
            self.lister.similar(self._known([item_id]).values, list_length(k), self._barred(allow, block))
        )

    @property
    def blocked(self) -> Set[str]:
        """The items that are blocked now."""
        found = self._blocks.now()
        return frozenset(self.lister.policy.blocked) if found is None else found

    @cached_property
    def lister(self) -> Lister:
        return Lister(self.stored, self.ranker, load_policy(self._home))

    def top(self, users: Ints, histories: Ragged, k: int, exclude_seen: bool) -> Lists:
        """Do as ``recommend``, by indices."""
        return self.serving.lists(users, histories, k, exclude_seen, None, self._fallback)

    def user_rows(self, user_ids: Iterable[Id | None]) -> Ints:
        """-1 for a user who has no row in the model."""
        return np.array(
            [-1 if user is None else self._users.get(id_text(user), -1) for user in user_ids], dtype=np.int64
        )

    def barred(self, allow: Iterable[Id] | None, block: Iterable[Id] | None) -> Bools | None:
        """Mark, among the model's own items, those that these lists of ids rule out."""
        if allow is None and block is None:
            return None
        return self._marks(allow, id_texts(() if block is None else block))[: len(self.stored.item_ids)]

    def _barred(self, allow: Iterable[Id] | None, block: Iterable[Id] | None) -> Bools | None:
        blocked = [*self.blocked, *id_texts(() if block is None else block)]
        return None if allow is None and not blocked else self._marks(allow, blocked)

    def _marks(self, allow: Iterable[Id] | None, block: list[str]) -> Bools:
        barred = np.full(len(self._items), allow is not None)
        for items, value in ((allow, False), (block, True)):
            barred[self._known(() if items is None else items).values] = value
        return barred

    def _known(self, items: Iterable[Id]) -> Ragged:
        return Ragged.from_lists([[self._items[item] for item in id_texts(items) if item in self._items]])

    def asker(
        self,
        history: Sequence[Id],
        user_id: Id | None = None,
        times: Sequence[int] | None = None,
        attributes: Mapping[str, object] | None = None,
        worth: Sequence[float] | None = None,
    ) -> Askers:
        """Check one user's side of a request, and put it in the model's terms."""
        items = id_texts(history)
        beside: dict[str, Any] = {}
        for name, values, kind in (("times", times, np.int64), ("worth", worth, float)):
            if values is not None and len(values) != len(items):
                raise ValueError(f"the history has {len(items)} items but {len(values)} {name}")
            if values is not None:
                beside[name] = np.array(values, dtype=kind)[[item in self._items for item in items]]
        if worth is not None and not (np.isfinite(beside["worth"]) & (beside["worth"] > 0)).all():
            raise ValueError("each worth must be a number above 0")
        own = self._attributes(user_id, attributes or {})
        return Askers(self.user_rows([user_id]), replace(self._known(items), **beside), own)

    def _attributes(self, user_id: Id | None, given: Mapping[str, object]) -> Attributes:
        policy = self.lister.policy
        row = np.array([-1 if user_id is None else self._described.get(id_text(user_id), -1)])
        columns = {name: column.take(row) for name, column in policy.users.columns.items()}
        known = [*columns, *policy.rules.visible.values()]
        for name, value in given.items():
            if name not in known:
                raise ValueError(f"users have no attribute {name!r}; they have {', '.join(known) or 'none'}")
            values = value if isinstance(value, list | tuple) else [] if value is None else [value]
            texts = [id_text(each) if isinstance(each, float) and each % 1 == 0 else str(each) for each in values]
            kind = columns[name].kind if name in columns else "unused"
            columns[name] = Column("unused" if kind == "vector" else kind, pa.array([texts], TEXTS))
        return Attributes(pa.array([""]), columns)

    def _pairs(self, lists: Lists) -> list[tuple[str, float]]:
        return list(zip(self.lister.item_ids.take(lists.items.values).to_pylist(), lists.scores.tolist(), strict=True))

    @cached_property
    def _items(self) -> dict[str, int]:
        return {item: index for index, item in enumerate(self.lister.item_ids.to_pylist())}

    @cached_property
    def _described(self) -> dict[str, int]:
        return {user: row for row, user in enumerate(self.lister.policy.users.ids.to_pylist())}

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
