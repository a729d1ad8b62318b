"""The model that ``tailwise.fit`` returns: lists for its users in their own ids, its metrics, and its folder."""

import json
import math
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.jobs.api import display
from tailwise.jobs.api.card import Card
from tailwise.jobs.config import RUN_SECTIONS, Config, load_config
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.attributes import Role
from tailwise.jobs.lake.catalogue import SCHEMAS
from tailwise.jobs.preparation.attributes import merged
from tailwise.jobs.preparation.frames import Ids, as_frame, id_column, read_events
from tailwise.jobs.preparation.in_memory import MemoryData, in_order, positives, worth_of
from tailwise.jobs.serving.allocating import exposure_of
from tailwise.jobs.serving.policies import write_policy
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.attributes import Attributes, indices_in
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Ints, Ragged, offsets_of
from tailwise.recmodels.models.knob import Knob
from tailwise.recmodels.models.store import Stored, load_model, save_model
from tailwise.recmodels.policy.exposure import OnePart
from tailwise.recmodels.policy.lister import Ask, Lister
from tailwise.recmodels.policy.policy import PRICES, Policy, load_policy
from tailwise.recmodels.policy.scorer import Askers, listable_ids
from tailwise.recmodels.ranking.ranker import USER_BLOCK
from tailwise.recmodels.recommender import Id, id_texts, list_length
from tailwise.recmodels.sources.lookalikes import lifts_of, taken_by_token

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

    def __init__(self, stored: Stored, items: Ids, users: _Users, card: Card, policy: Policy | None = None) -> None:
        self._stored, self._users, self._card = stored, users, card
        self._config, self._knob = load_config(base=card["config"]), Knob.of(stored)
        with _refusing():
            self._lister = Lister(stored, self._knob.ranker, policy or Policy())
        self._items = _with_new(items, self._lister.item_ids)

    def recommend_all(self, k: int | None = None, **options: Unpack[ListOptions]) -> Frame:
        """List the ``k`` best items for every user, as ``user_id, rank, item_id, score``. By default ``k`` is 10.

        Floors and caps hold exactly here, or a warning names those that cannot.
        """
        users = self._users
        if not self._config.recommend.allocates:
            return self._lists(users.ids, users.rows, users.histories, k, options)
        lists, _ = self._allocated(k, options)
        return self._frame(self._table("user_id", users.ids.given, lists, "item_id"))

    def recommend(self, users: Iterable[Id] | Id, k: int | None = None, **options: Unpack[ListOptions]) -> Frame:
        """List items for these users. One whom the model does not know gets the bestsellers, or their look-alikes'."""
        asked = _distinct(users, self._users.ids)
        places = self._users.ids.numbers_of(asked.texts)
        histories = self._users.histories.take(np.maximum(places, 0))
        return self._lists(asked, self._rows(asked), histories.keep(places[histories.rows] >= 0), k, options)

    def with_items(self, items: object) -> "Model":
        """Give the same model with new items, or with changes to its catalogue. Nothing is trained."""
        policy = self._lister.policy
        return self._under(replace(policy, items=described(policy.items, items, "item", self._config)))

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
                worth_of(rows, self._config.worth),
            )
        return self._lists(users, self._rows(users), events.keep(events.values >= 0), k, options)

    def similar(self, items: Iterable[Id] | Id, k: int = 10) -> Frame:
        """List the items most like each of these, as ``item_id, rank, similar_item_id, score``."""
        numbers = self._numbers(items)
        blocks = np.array_split(numbers, 1 + len(numbers) // USER_BLOCK)
        tables = [
            self._table(
                "item_id", self._items.given.take(block), self._lister.similar(block, list_length(k)), "similar_item_id"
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
    def verdict(self) -> list[str]:
        """From ``tailwise.rerank`` with later events, what was chosen and what test says of it."""
        return list(self._card.get("verdict", ()))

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
        lists = {"items": users.histories.values, "times": users.histories.times, "worth": users.histories.worth}
        offsets = users.histories.offsets
        columns |= {
            name: pa.LargeListArray.from_arrays(offsets, values) for name, values in lists.items() if values is not None
        }
        trained = pa.table(columns).select(["user_id", "user_index"]).filter(users.rows >= 0)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            whole = Path(scratch) / "model"
            save_model(whole, self._stored, [trained] if self._config.model.knows_users else [], dict(self._card))
            pq.write_table(pa.table(columns), whole / _HISTORIES)
            pq.write_table(pa.table({"given": self._items.given}), whole / _GIVEN_ITEMS)
            write_policy(whole, self._lister.policy)
            whole.replace(folder)

    def __repr__(self) -> str:
        return display.as_text(self._config, self._card, self._knob.name, self.knob)

    def _repr_html_(self) -> str:
        return display.as_html(self._config, self._card, self._knob.name, self.knob)

    def _lists(self, owners: Ids, rows: Ints, histories: Ragged, k: int | None, options: ListOptions) -> Frame:
        lister, ask = self._asked(k, options)
        lists = lister.lists(Askers(rows, histories, lister.policy.users.of(owners.texts)), ask)
        return self._frame(self._table("user_id", owners.given, lists, "item_id"))

    def _allocated(self, k: int | None, options: ListOptions) -> tuple[Lists, pa.Table]:
        """Allocate all users' places, and give the lists and the items' prices."""
        (lister, ask), users = self._asked(k, options), self._users
        everyone = OnePart(lister, Askers(users.rows, users.histories, lister.policy.users.of(users.ids.texts)), ask)
        with _refusing():
            found, unmet = everyone.allocated(exposure_of(self._config))
        if unmet:
            warnings.warn(f"these floors and caps could not be met: {'; '.join(unmet)}", stacklevel=3)
        return everyone.part.pools.lists(everyone.part.chosen), pa.table([lister.item_ids, found.prices], schema=PRICES)

    def _under(self, policy: Policy) -> "Model":
        """Give the model with this policy, and with the prices that its floors and caps then need."""
        own = self._items.take(np.arange(len(self._stored.item_ids)))
        model = Model(self._stored, own, self._users, self._card, policy)
        if len(self._items.texts) > len(own.texts):
            numbers, histories = model._items.numbers_of(self._items.texts), self._users.histories
            model._users = replace(self._users, histories=replace(histories, values=numbers[histories.values]))
        if self._config.recommend.allocates:
            priced = replace(policy, prices=model._allocated(None, {})[1])
            return Model(self._stored, own, model._users, self._card, priced)
        return model

    def _asked(self, k: int | None, options: ListOptions) -> tuple[Lister, Ask]:
        for name in options.keys() - ListOptions.__annotations__.keys():
            raise TypeError(f"there is no option {name!r}; choose among {', '.join(ListOptions.__annotations__)}")
        knob, (least, most) = options.get("knob"), self._knob.limits
        if knob is not None and not (math.isfinite(knob) and least <= knob <= most):
            raise InputError(f"knob must be a finite number from {least:g} to {most:g}, not {knob}")
        barred = np.full(len(self._items.texts), options.get("allow") is not None)
        for listed, value in ((options.get("allow"), False), (options.get("block"), True)):
            barred[self._numbers(() if listed is None else listed)] = value
        settings = self._config.recommend
        asked = list_length(settings.k if k is None else k), options.get("exclude_seen", self._config.exclude_seen)
        lister = self._lister if knob is None else self._lister.at(knob)
        return lister, Ask(*asked, barred if barred.any() else None, settings.fallback)

    def _table(self, owner: str, owners: pa.Array, lists: Lists, listed: str) -> pa.Table:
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


def fitted_model(stored: Stored, data: MemoryData, card: Card, scored: pa.Table | None = None) -> Model:
    """Join a model with the whole histories of the data that it was fitted to. ``scored`` are its own users' rows."""
    shards, known, config = data.open_shards(), len(stored.item_ids), data.config
    numbers, events = np.concatenate([each.users for each in shards]), Ragged.concat([each.events for each in shards])
    order, rows = np.argsort(numbers), np.concatenate([shard.known_users for shard in shards])
    user_ids, rows, events = data.user_ids.take(numbers[order]), rows[order], events.take(order)
    items = data.item_ids.take(data.order())
    policy = Policy(config.rules, data.attributes("item"), data.attributes("user"))
    if len(policy.users):
        tokens = Features.of(policy.users.of(user_ids.texts)).tokens
        policy = replace(policy, lifts=lifts_of(taken_by_token(tokens, events), items.texts))
    newcomers = policy.users.ids.filter(data.user_ids.numbers_of(policy.users.ids) < 0)
    if scored is not None:
        newcomers = pa.concat_arrays([newcomers, scored["user_id"].combine_chunks()]).unique()
    user_ids = _with_new(user_ids, pa.concat_arrays([user_ids.texts, newcomers]).unique())
    rows = np.append(rows, np.full(len(user_ids.texts) - len(rows), -1))
    if scored is not None:
        rows = np.append(scored["user_index"].to_numpy(), -1)[indices_in(user_ids.texts, scored["user_id"])]
    own = items.take(np.arange(known))
    listable = indices_in(items.texts, listable_ids(stored, policy))[events.values]
    events = replace(events, values=listable, offsets=np.pad(events.offsets, (0, len(rows) - len(events)), "edge"))
    model = Model(stored, own, _Users(user_ids, rows, events.keep(listable >= 0)), card, policy)
    return model._under(policy) if config.recommend.allocates else model


def described(before: Attributes, frame: object, role: Role, config: Config) -> Attributes:
    """Update attributes by a frame."""
    return before if frame is None else merged(before, as_frame(frame).to_arrow(), role, config)


def load(folder: str | Path) -> Model:
    """Read a model that ``Model.save`` wrote. Nothing is unpickled."""
    folder = Path(folder)
    if not (folder / _HISTORIES).exists():
        raise InputError(f"{folder} holds no model that Model.save wrote; tailwise.Recommender reads those of a lake")
    stored, rows = load_model(folder), pq.read_table(folder / _HISTORIES)
    users = {name: rows[name].combine_chunks() for name in rows.column_names}
    beside = [np.array(users[name].flatten()) if name in users else None for name in ("times", "worth")]
    histories = Ragged(np.array(users["items"].flatten()), np.array(users["items"].offsets), *beside)
    given = pq.read_table(folder / _GIVEN_ITEMS)["given"].combine_chunks()
    return Model(
        stored,
        Ids(stored.item_ids, given[: len(stored.item_ids)]),
        _Users(Ids(users["user_id"], users["given"]), np.array(users["user_index"]), histories),
        cast(
            Card,
            {
                key: value
                for key, value in json.loads((folder / "model.json").read_text()).items()
                if key in Card.__annotations__
            },
        ),
        load_policy(folder),
    )


def _distinct(users: Iterable[Id] | Id, known: Ids) -> Ids:
    """Give the users of a request, in the type of the model's own if that can hold them, and otherwise as text."""
    texts = pa.array(id_texts(users), pa.string())
    return Ids.of(texts, _typed_like(texts, known))[0]


def _with_new(known: Ids, texts: pa.Array) -> Ids:
    """Give ids that start with the known ones, in the type of those if it can hold the rest."""
    new = _typed_like(texts[len(known.texts) :], known)
    return Ids(texts, pa.concat_arrays([known.given, new]) if new.type == known.given.type else texts)


def _typed_like(texts: pa.Array, known: Ids) -> pa.Array:
    with suppress(pa.ArrowException):
        if id_column("id", given := texts.cast(known.given.type)).equals(texts):
            return given
    return texts


@contextmanager
def _refusing() -> Iterator[None]:
    """Rules and limits that cannot apply are bad input."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error
