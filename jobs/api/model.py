"""The model that ``tailwise.fit`` returns: lists for its users in their own ids, its metrics, and its folder."""

import json
import math
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack, cast

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.jobs.api import display
from tailwise.jobs.api.display import Card
from tailwise.jobs.config import RUN_SECTIONS, Config, load_config
from tailwise.jobs.engines.ray import local_cores
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.attributes import Role
from tailwise.jobs.lake.catalogue import SCHEMAS
from tailwise.jobs.preparation.attributes import merged
from tailwise.jobs.preparation.event_rules import baskets_of, dislikes, positives, top_rating, worth_of
from tailwise.jobs.preparation.frames import Ids, id_column, read_events, trimmed_ids
from tailwise.jobs.preparation.in_memory import MemoryData, in_order
from tailwise.jobs.preparation.tables import as_frame
from tailwise.jobs.serving.policies import request_of, write_policy
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.audiences import audiences
from tailwise.recmodels.bulk import InOnePart, Prepared, prepare
from tailwise.recmodels.compute.devices import own_torch_state
from tailwise.recmodels.data.attributes import Attributes, indices_in
from tailwise.recmodels.data.dislikes import standing
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.data.ids import Id, id_texts
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.query import ExcludeSeen, Query, earlier_pages
from tailwise.recmodels.data.ragged import BESIDE, Bools, Ints, Ragged, offsets_of
from tailwise.recmodels.fitting.sales import fit_sales
from tailwise.recmodels.models.knob import Knob
from tailwise.recmodels.models.store import Stored, load_model, save_model
from tailwise.recmodels.placements.placements import ListRequest
from tailwise.recmodels.placements.sales import Sales
from tailwise.recmodels.policy.policy import Policy, load_policy
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.settings.placements import BY_THE_MODEL
from tailwise.recmodels.sources.catalogue import Catalogue
from tailwise.recmodels.sources.lookalikes import lifts_of, taken_by_token

Frame = Any
"""A frame of the library whose frame the model was fitted to."""
_HISTORIES, _GIVEN_ITEMS = "histories.parquet", "given_items.parquet"


class ItemOptions(ListRequest, total=False):
    """What every call for lists can be given."""

    allow: Iterable[Id]
    """Only these items are listed."""
    block: Iterable[Id]
    """These items are never listed."""


class ListOptions(ItemOptions, total=False):
    """What every call for users' lists can be given."""

    knob: float
    """How much of popularity to take off, in place of the value that validation chose."""
    exclude_seen: ExcludeSeen
    explain: bool
    """Adds the columns ``chance`` and ``reason``."""


@dataclass(frozen=True)
class _Users:
    ids: Ids
    rows: Ints
    """Each one's row in the model's user table, or -1."""
    histories: Ragged
    disliked: Ragged

    def renumbered(self, numbers: Ints) -> "_Users":
        """Give item ``i`` the number ``numbers[i]``, or for -1 leave it out."""
        return _Users(self.ids, self.rows, self.histories.renumbered(numbers), self.disliked.renumbered(numbers))


class Model:
    """A recommender with the histories of its users. ``tailwise.fit`` and ``tailwise.load`` make one."""

    def __init__(self, stored: Stored, items: Ids, users: _Users, card: Card, policy: Policy | None = None) -> None:
        self._stored, self._users, self._card = stored, users, card
        self._config, self._knob = load_config(base=card["config"]), Knob.of(stored)
        with _refusing():
            device, fallback = str(stored.model.counts.device), self._config.recommend.fallback
            self._recommender = Recommender(stored, device, fallback, policy=policy, sales=self._sales)
        self._items = _with_new(items, self._recommender.catalogue.ids)

    def recommend_all(self, k: int | None = None, **options: Unpack[ListOptions]) -> Frame:
        """List the ``k`` best items for every user, as ``user_id, rank, item_id, score``. By default ``k`` is 10.

        Floors and caps hold exactly here, or a warning names those that cannot. With ``recommend.explore``, the lists
        also have the columns ``explored`` and ``probability``.
        """
        with _refusing():
            kind = self._recommender.placements[options.get("placement", "for_you")].kind
        if kind not in BY_THE_MODEL:
            return self._lists(self._users, k, options)
        everyone = self._prepared(k, options)[0]
        explores = bool(self._config.recommend.explore)
        return self._rows_of(everyone.lists(), self._users, everyone.query, options, explores)

    def recommend(self, users: Iterable[Id] | Id, k: int | None = None, **options: Unpack[ListOptions]) -> Frame:
        """List items for these users. One whom the model does not know gets the bestsellers, or their look-alikes'."""
        asked = _distinct(users, self._users.ids)
        known = self._of(asked, self._users.histories), self._of(asked, self._users.disliked)
        return self._lists(_Users(asked, self._rows(asked), *known), k, options)

    def with_items(self, items: object) -> "Model":
        """Give the same model with new items, or with changes to its catalogue. Nothing is trained."""
        policy = self._recommender.policy
        after = described(policy.items, items, "item", self._config, self._stored.item_ids)
        new = after.ids.filter(self._items.numbers_of(after.ids) < 0)
        if len(new) and _typed_like(new, self._items).type != self._items.given.type:
            odd = next(own for own in new if _typed_like(pa.array([own]), self._items).type != self._items.given.type)
            raise InputError(
                f"the model's item ids are {self._items.given.type}, which {odd.as_py()!r} is not; "
                "fit it to ids as text, or leave that item out"
            )
        return self._under(replace(policy, items=after))

    def recommend_histories(self, histories: object, k: int | None = None, **options: Unpack[ListOptions]) -> Frame:
        """List items for histories that replace those that the model has, or are of users whom it has never met.

        They are a frame of events like the one that it was fitted to, or a dict from users to items, oldest first.
        """
        if isinstance(histories, Mapping):
            users, lists = (
                _keys(list(histories), self._users.ids, self._config),
                list(map(id_texts, histories.values())),
            )
            items = self._recommender.catalogue.numbers([item for own in lists for item in own])
            events = Ragged(items, offsets_of(np.array(list(map(len, lists)), dtype=np.int64)))
            disliked = self._of(users, self._users.disliked)
        else:
            read = read_events(as_frame(histories), self._config.input)
            users, ordered = read.users, in_order(read.rows)
            rows, numbers = (
                positives(ordered, self._config.filter),
                self._recommender.catalogue.numbers(read.items.texts),
            )
            events = Ragged(
                numbers[rows["item"].to_numpy()],
                offsets_of(np.bincount(rows["user"].to_numpy(), minlength=len(users.texts))),
                rows["time"].to_numpy() // 10**6 if read.timed else None,
                worth_of(rows, self._config.worth),
                baskets_of(rows),
            )
            top = self._card["dataset"].get("top_rating", top_rating(ordered))
            against = dislikes(ordered, self._config.filter, np.arange(len(events)), numbers, top)
            disliked = events.tail(0) if against is None else standing(against, events.keep(events.values >= 0))
        return self._lists(_Users(users, self._rows(users), events.keep(events.values >= 0), disliked), k, options)

    def similar(self, items: Iterable[Id] | Id, k: int | None = None, **options: Unpack[ItemOptions]) -> Frame:
        """List the items like each of these, or bought with it, as ``item_id, rank, similar_item_id, score``."""
        numbers, item_ids = self._recommender.catalogue.numbers(items), self._items.given
        numbers, recommender = numbers[numbers >= 0], self._recommender
        _check_names(options, ItemOptions)
        with _refusing():
            own = recommender.placements[options.get("placement", "similar")]
            k = (own.k or self._config.recommend.similar or 10) if k is None else k
            lists = recommender.item_lists(numbers, k, self._excluded(options), _request(options))
        return self._frame(lists.table("item_id", item_ids.take(numbers), "similar_item_id", item_ids))

    def audience(self, items: Iterable[Id] | Id, k: int = 100) -> Frame:
        """List the likeliest users for each item, who have not had it, as ``item_id, rank, user_id, score``."""
        numbers, (recommender, query) = self._recommender.catalogue.numbers(items), self._asked(self._users, None, {})
        with _refusing():
            lists = audiences(recommender, query, numbers := numbers[numbers >= 0], k)
        return self._frame(lists.table("item_id", self._items.given.take(numbers), "user_id", self._users.ids.given))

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
        """The settings that give this model again, for ``fit``, ``open`` or a config file."""
        config = self._config.updated({"train": {"warm_start": self._config.train.warm_start or None}})
        model, own = config.model, ids.non_default(config, *RUN_SECTIONS)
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
        lists = {"items": users.histories.values} | {name: getattr(users.histories, name) for name in BESIDE}
        offsets = users.histories.offsets
        columns |= {
            name: pa.LargeListArray.from_arrays(offsets, values) for name, values in lists.items() if values is not None
        }
        columns["disliked"] = pa.LargeListArray.from_arrays(users.disliked.offsets, users.disliked.values)
        trained = pa.table(columns).select(["user_id", "user_index"]).filter(users.rows >= 0)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            whole = Path(scratch) / "model"
            save_model(whole, self._stored, [trained] if self._config.model.knows_users else [], dict(self._card))
            pq.write_table(pa.table(columns), whole / _HISTORIES)
            pq.write_table(pa.table({"given": self._items.given}), whole / _GIVEN_ITEMS)
            write_policy(whole, self._recommender.policy)
            whole.replace(folder)

    def __repr__(self) -> str:
        return display.as_text(self._config, self._card, self._knob.name, self.knob)

    def _repr_html_(self) -> str:
        return display.as_html(self._config, self._card, self._knob.name, self.knob)

    def _lists(self, users: _Users, k: int | None, options: ListOptions) -> Frame:
        recommender, query = self._asked(users, k, options)
        return self._rows_of(recommender.page(query, options.get("page", 1)), users, query, options)

    def _rows_of(
        self, lists: Lists, users: _Users, query: Query, options: ListOptions, explores: bool = False
    ) -> Frame:
        rows = lists.table("user_id", users.ids.given, "item_id", self._items.given, explores)
        if options.get("explain"):
            found = self._recommender.explainer.explain(query, lists.items, np.isnan(lists.scores))
            rows = rows.append_column("chance", pa.array(found.chances, from_pandas=True))
            rows = rows.append_column("reason", pa.array(found.reasons, pa.string()))
        return self._frame(rows)

    def _prepared(self, k: int | None, options: ListOptions) -> tuple[InOnePart, Prepared]:
        """Prepare all users' lists together."""
        recommender, query = self._asked(self._users, k, options)
        request = request_of(self._config, len(query) * len(self._items.texts))
        request = replace(request, k=query.k, exclude_seen=query.exclude_seen, most_per=query.most_per)
        for _ in earlier_pages(options.get("page", 1)):
            prepare(earlier := InOnePart(recommender, query, request, (self._config.seed,)), request)
            query = query.after(earlier.lists().items)
        everyone = InOnePart(recommender, query, request, (self._config.seed,))
        prepared = prepare(everyone, request, InputError)
        if prepared.unmet:
            warnings.warn(f"these floors and caps could not be met: {'; '.join(prepared.unmet)}", stacklevel=3)
        return everyone, prepared

    def _under(self, policy: Policy) -> "Model":
        """Give the model with this policy, and with the prices that its floors and caps then need."""
        own = self._items.take(np.arange(len(self._stored.item_ids)))
        model = Model(self._stored, own, self._users, self._card, policy)
        if len(self._items.texts) > len(own.texts):
            model._users = self._users.renumbered(model._items.numbers_of(self._items.texts))
        if self._config.recommend.allocates:
            priced = replace(policy, prices=model._prepared(None, {})[1].prices)
            return Model(self._stored, own, model._users, self._card, priced)
        return model

    def _asked(self, users: _Users, k: int | None, options: ListOptions) -> tuple[Recommender, Query]:
        _check_names(options, ListOptions)
        knob, (least, most) = options.get("knob"), self._knob.limits
        if knob is not None and not (math.isfinite(knob) and least <= knob <= most):
            raise InputError(f"knob must be a finite number from {least:g} to {most:g}, not {knob}")
        attributes, usual = self._recommender.policy.users.of(users.ids.texts), self._config.recommend.k
        query = Query(
            users.rows, users.histories, attributes, usual, self._config.exclude_seen, self._excluded(options)
        )
        with _refusing():
            recommender, query = self._recommender.asked(
                replace(query, disliked=users.disliked), k, options.get("exclude_seen"), _request(options)
            )
        return (recommender, query) if knob is None else (recommender.at(knob), replace(query, knob=knob))

    def _excluded(self, options: ItemOptions) -> Bools | None:
        return self._recommender.excluded(options.get("allow"), options.get("block"))

    def _sales(self) -> Sales:
        with own_torch_state(local_cores(self._config.ray)):
            return fit_sales(self._users.histories, self._items.texts, self._config.seed)

    def _of(self, users: Ids, own: Ragged) -> Ragged:
        """Give these users their rows of ``own``. A stranger's is empty."""
        places = self._users.ids.numbers_of(users.texts)
        found = own.take(np.maximum(places, 0))
        return found.keep(places[found.rows] >= 0)

    def _rows(self, users: Ids) -> Ints:
        places = self._users.ids.numbers_of(users.texts)
        return np.where(places >= 0, self._users.rows[places], -1)

    def _frame(self, table: pa.Table) -> Frame:
        return nw.from_arrow(table, backend=cast(Any, self._card["library"])).to_native()


def fitted_model(stored: Stored, data: MemoryData, card: Card) -> Model:
    """Join a model with the whole histories of the data that it was fitted to."""
    shards, known, config, scored = data.open_shards(), len(stored.item_ids), data.config, stored.users
    numbers, events = np.concatenate([each.users for each in shards]), Ragged.concat([each.events for each in shards])
    order, rows = np.argsort(numbers), np.concatenate([shard.known_users for shard in shards])
    user_ids, rows, events = data.user_ids.take(numbers[order]), rows[order], events.take(order)
    disliked = Ragged.concat([each.dislikes for each in shards]).take(order)
    items, disliked = data.item_ids.take(data.order()), standing(disliked, events)
    policy = Policy(config.rules, data.attributes("item"), data.attributes("user"), exclude_seen=config.exclude_seen)
    policy = replace(policy, placements=config.own_placements)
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
    catalogue = Catalogue(stored.item_ids, stored.model.popularity.count, stored.further_ids, policy.items)
    padded = (
        replace(each, offsets=np.pad(each.offsets, (0, len(rows) - len(each)), "edge")) for each in (events, disliked)
    )
    model = Model(stored, own, _Users(user_ids, rows, *padded).renumbered(catalogue.numbers(items.texts)), card, policy)
    return model._under(policy) if config.recommend.allocates else model


def described(before: Attributes, table: object, role: Role, config: Config, logged: pa.Array) -> Attributes:
    """Update attributes by a frame or a path, and say in warnings what the command would note."""
    if table is None:
        return before
    after, read = merged(before, table, role, config, logged)
    for note in read.notes:
        warnings.warn(f"{role}s: {note}", stacklevel=4 - bool(before.columns))
    return after


def load(folder: str | Path) -> Model:
    """Read a model that ``Model.save`` wrote. Nothing is unpickled."""
    folder = Path(folder)
    if not (folder / _HISTORIES).exists():
        raise InputError(f"{folder} holds no model that Model.save wrote; tailwise.Recommender reads those of a lake")
    stored, rows = load_model(folder), pq.read_table(folder / _HISTORIES)
    users = {name: rows[name].combine_chunks() for name in rows.column_names}
    beside = [np.array(users[name].flatten()) if name in users else None for name in BESIDE]
    histories = Ragged(np.array(users["items"].flatten()), np.array(users["items"].offsets), *beside)
    disliked = histories.tail(0)
    if "disliked" in users:
        disliked = Ragged(np.array(users["disliked"].flatten()), np.array(users["disliked"].offsets))
    given = pq.read_table(folder / _GIVEN_ITEMS)["given"].combine_chunks()
    return Model(
        stored,
        Ids(stored.item_ids, given[: len(stored.item_ids)]),
        _Users(Ids(users["user_id"], users["given"]), np.array(users["user_index"]), histories, disliked),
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


def _request(options: ItemOptions) -> ListRequest:
    return cast(ListRequest, {name: value for name, value in options.items() if name in ListRequest.__annotations__})


def _check_names(options: Mapping[str, object], kind: type) -> None:
    for name in options.keys() - kind.__annotations__.keys():
        raise TypeError(f"there is no option {name!r}; choose among {', '.join(kind.__annotations__)}")


def _distinct(users: Iterable[Id] | Id, known: Ids) -> Ids:
    """Give the users of a request, in the type of the model's own if that can hold them, and otherwise as text."""
    texts = pa.array(id_texts(users), pa.string())
    return Ids.of(texts, _typed_like(texts, known))[0]


def _keys(users: list[Id], known: Ids, config: Config) -> Ids:
    """Give the keys of a dict of histories as they were given."""
    found = _distinct(users, known)
    if len(found.texts) < len(users):
        twice = Counter(id_texts(users)).most_common(1)[0][0]
        raise InputError(f"two keys stand for the user {twice!r}; give each user one history")
    trimmed_ids(found.texts, config.input)
    return Ids(found.texts, pa.array(users)) if users and all(isinstance(own, str) for own in users) else found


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
