"""The model that ``tailwise.fit`` returns: lists for its users in their own ids, its metrics, and its folder."""

import json
import math
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.jobs.api import display
from tailwise.jobs.api.card import Card
from tailwise.jobs.config import RUN_SECTIONS, load_config
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.catalogue import SCHEMAS
from tailwise.jobs.preparation.frames import Ids, as_frame, id_column, read_events
from tailwise.jobs.preparation.in_memory import MemoryData, in_order, positives
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.ragged import Ints, Ragged, offsets_of
from tailwise.recmodels.evaluation.ranker import USER_BLOCK, TopLists
from tailwise.recmodels.knob import Knob
from tailwise.recmodels.recommender import Id, id_texts, list_length
from tailwise.recmodels.serving import Serving
from tailwise.recmodels.store import Stored, load_model, save_model

Frame = Any
"""A frame of the library whose frame the model was fitted to."""
_HISTORIES, _GIVEN_ITEMS = "histories.parquet", "given_items.parquet"


class ListOptions(TypedDict, total=False):
    """What every call for lists can be given."""

    knob: float
    """How much of popularity to take off, in place of the value that validation chose."""
    exclude_seen: bool
    allow: Iterable[Id]
    """Only these items are listed."""
    block: Iterable[Id]
    """These items are never listed."""


@dataclass(frozen=True)
class _Users:
    ids: Ids
    rows: Ints
    """Each one's row in the model's user table, or -1."""
    histories: Ragged


class Model:
    """A recommender with the histories of its users. ``tailwise.fit`` and ``tailwise.load`` make one."""

    def __init__(self, stored: Stored, items: Ids, users: _Users, card: Card) -> None:
        self._stored, self._items, self._users, self._card = stored, items, users, card
        self._config, self._knob = load_config(base=card["config"]), Knob.of(stored)

    def recommend_all(self, k: int | None = None, **options: Unpack[ListOptions]) -> Frame:
        """List the ``k`` best items for every user, as ``user_id, rank, item_id, score``. By default ``k`` is 10."""
        return self._lists(self._users.ids.given, self._users.rows, self._users.histories, k, options)

    def recommend(self, users: Iterable[Id] | Id, k: int | None = None, **options: Unpack[ListOptions]) -> Frame:
        """List items for these users. One whom the model does not know gets the bestsellers."""
        asked = _distinct(users, self._users.ids)
        places = self._users.ids.numbers_of(asked.texts)
        histories = self._users.histories.take(np.maximum(places, 0))
        return self._lists(asked.given, self._rows(asked), histories.keep(places[histories.rows] >= 0), k, options)

    def recommend_histories(self, histories: object, k: int | None = None, **options: Unpack[ListOptions]) -> Frame:
        """List items for histories that replace those that the model has, or are of users whom it has never met.

        They are a frame of events like the one that it was fitted to, or a dict from users to items, oldest first.
        """
        if isinstance(histories, Mapping):
            users, lists = _distinct(list(histories), self._users.ids), list(map(id_texts, histories.values()))
            items = self._items.numbers_of(pa.array([item for own in lists for item in own], pa.string()))
            events = Ragged(items, offsets_of(np.array(list(map(len, lists)), dtype=np.int64)))
        else:
            read = read_events(as_frame(histories), self._config.input)
            users, rows = read.users, positives(in_order(read.rows), self._config.filter)
            events = Ragged(
                self._items.numbers_of(read.items.texts)[rows["item"].to_numpy()],
                offsets_of(np.bincount(rows["user"].to_numpy(), minlength=len(users.texts))),
                rows["time"].to_numpy() // 10**6 if read.timed else None,
            )
        return self._lists(users.given, self._rows(users), events.keep(events.values >= 0), k, options)

    def similar(self, items: Iterable[Id] | Id, k: int = 10) -> Frame:
        """List the items most like each of these, as ``item_id, rank, similar_item_id, score``."""
        numbers = self._numbers(items)
        serving = Serving(self._stored, self._knob.ranker)
        blocks = np.array_split(numbers, 1 + len(numbers) // USER_BLOCK)
        tables = [
            self._table(
                "item_id", self._items.given.take(block), serving.similar(block, list_length(k)), "similar_item_id"
            )
            for block in blocks
        ]
        return self._frame(pa.concat_tables(tables))

    @property
    def metrics(self) -> Frame:
        """Every metric on validation and test, with the columns of a lake's table ``metrics``."""
        return self._frame(pa.Table.from_pylist(self._card["metrics"], SCHEMAS["metrics"].remove(0)))

    @property
    def tradeoff(self) -> Frame:
        """NDCG@10, plain and weighted, and the bias of the top 10, on validation at each value of the knob."""
        names = {"none": "ndcg", "ipw": "weighted_ndcg"}
        points = [{names.get(key, key): value for key, value in point.items()} for point in self._card["tradeoff"]]
        return self._frame(pa.Table.from_pylist(points))

    @property
    def knob(self) -> float:
        """The value of the knob by which the model ranks, unless a call gives another."""
        return float(self._stored.knob)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that give this model with no search, for ``fit``, ``open`` or a config file."""
        model, own = self._config.model, ids.non_default(self._config, *RUN_SECTIONS)
        return own | {"model": {"backbone": model.backbone, "method": model.method} | own.get("model", {})}

    @property
    def warnings(self) -> list[str]:
        """Any signs that the training collapsed, each with its likely cause."""
        return list(self._card["warnings"])

    def save(self, folder: str | Path) -> None:
        """Write the model and its users' histories to a new or empty folder, which appears whole or not at all."""
        folder, users = Path(folder), self._users
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} must be a new or empty folder: save overwrites nothing")
        columns = {"user_id": users.ids.texts, "given": users.ids.given, "user_index": users.rows}
        lists = {"items": users.histories.values, "times": users.histories.times}
        offsets = users.histories.offsets
        columns |= {
            name: pa.LargeListArray.from_arrays(offsets, values) for name, values in lists.items() if values is not None
        }
        trained = pa.table(columns).select(["user_id", "user_index"]).filter(users.rows >= 0)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            whole = Path(scratch) / "model"
            save_model(whole, self._stored, [trained] if self._config.model.user_table_width else [], dict(self._card))
            pq.write_table(pa.table(columns), whole / _HISTORIES)
            pq.write_table(pa.table({"given": self._items.given}), whole / _GIVEN_ITEMS)
            whole.replace(folder)

    def __repr__(self) -> str:
        return display.as_text(self._config, self._card, self._knob.name, self.knob)

    def _repr_html_(self) -> str:
        return display.as_html(self._config, self._card, self._knob.name, self.knob)

    def _lists(self, owners: pa.Array, rows: Ints, histories: Ragged, k: int | None, options: ListOptions) -> Frame:
        for name in options.keys() - ListOptions.__annotations__.keys():
            raise TypeError(f"there is no option {name!r}; choose among {', '.join(ListOptions.__annotations__)}")
        knob, (least, most) = options.get("knob"), self._knob.limits
        if knob is not None and not (math.isfinite(knob) and least <= knob <= most):
            raise InputError(f"knob must be a finite number from {least:g} to {most:g}, not {knob}")
        barred = np.full(len(self._items.texts), options.get("allow") is not None)
        for listed, value in ((options.get("allow"), False), (options.get("block"), True)):
            barred[self._numbers(() if listed is None else listed)] = value
        settings, serving = (
            self._config.recommend,
            Serving(self._stored if knob is None else replace(self._stored, knob=knob), self._knob.ranker),
        )
        asked = list_length(settings.k if k is None else k), options.get("exclude_seen", self._config.exclude_seen)
        lists = serving.lists(rows, histories, *asked, barred if barred.any() else None, settings.fallback)
        return self._frame(self._table("user_id", owners, lists, "item_id"))

    def _table(self, owner: str, owners: pa.Array, lists: TopLists, listed: str) -> pa.Table:
        columns = owners.take(lists.items.rows), lists.items.places + 1, self._items.given.take(lists.items.values)
        return pa.table([*columns, lists.scores.astype(float)], [owner, "rank", listed, "score"])

    def _numbers(self, items: Iterable[Id] | Id) -> Ints:
        numbers = self._items.numbers_of(pa.array(id_texts(items), pa.string()))
        return numbers[numbers >= 0]

    def _rows(self, users: Ids) -> Ints:
        places = self._users.ids.numbers_of(users.texts)
        return np.where(places >= 0, self._users.rows[places], -1)

    def _frame(self, table: pa.Table) -> Frame:
        return nw.from_arrow(table, backend=cast(Any, self._card["library"])).to_native()


def fitted_model(stored: Stored, data: MemoryData, card: Card) -> Model:
    """Join a model with the whole histories of the data that it was fitted to."""
    shards, known = data.open_shards(), len(stored.item_ids)
    numbers, events = np.concatenate([each.users for each in shards]), Ragged.concat([each.events for each in shards])
    order, rows = np.argsort(numbers), np.concatenate([shard.known_users for shard in shards])
    users = _Users(data.user_ids.take(numbers[order]), rows[order], events.keep(events.values < known).take(order))
    return Model(stored, data.item_ids.take(data.order()[:known]), users, card)


def load(folder: str | Path) -> Model:
    """Read a model that ``Model.save`` wrote. Nothing is unpickled."""
    folder = Path(folder)
    if not (folder / _HISTORIES).exists():
        raise InputError(f"{folder} holds no model that Model.save wrote; tailwise.Recommender reads those of a lake")
    stored, rows = load_model(folder), pq.read_table(folder / _HISTORIES)
    users = {name: rows[name].combine_chunks() for name in rows.column_names}
    times = np.array(users["times"].flatten()) if "times" in users else None
    histories = Ragged(np.array(users["items"].flatten()), np.array(users["items"].offsets), times)
    return Model(
        stored,
        Ids(stored.item_ids, pq.read_table(folder / _GIVEN_ITEMS)["given"].combine_chunks()),
        _Users(Ids(users["user_id"], users["given"]), np.array(users["user_index"]), histories),
        cast(
            Card,
            {
                key: value
                for key, value in json.loads((folder / "model.json").read_text()).items()
                if key in Card.__annotations__
            },
        ),
    )


def _distinct(users: Iterable[Id] | Id, known: Ids) -> Ids:
    """Give the users of a request, in the type of the model's own if that can hold them, and otherwise as text."""
    texts = pa.array(id_texts(users), pa.string())
    with suppress(pa.ArrowException):
        if id_column("user", given := texts.cast(known.given.type)).equals(texts):
            return Ids.of(texts, given)[0]
    return Ids.of(texts, texts)[0]
