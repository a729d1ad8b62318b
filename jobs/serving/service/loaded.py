"""A release in a service's memory: its model, its written lists and its users' histories."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from tailwise.jobs.config import load_config
from tailwise.jobs.journal.entries import PostedEvent
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.journaled import last_posted
from tailwise.jobs.lake.list_settings import WRITING, last_listed, written_settings
from tailwise.jobs.lake.runs import stored_config
from tailwise.jobs.preparation.event_rules import top_rating
from tailwise.jobs.serving.policies import request_of
from tailwise.jobs.serving.service.selling import LiveSales
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.dislikes import standing
from tailwise.recmodels.data.ids import Id, as_spelt_in, id_text
from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.fitting.cuts import span_share
from tailwise.recmodels.index.index import Index
from tailwise.recmodels.policy.overlay import Overlay
from tailwise.recmodels.policy.policy import INDEX
from tailwise.recmodels.recommender import Recommender

EventKind = tuple[str, float | None, float | None]
"""An event's type, rating and weight."""
_RATINGS = 100_000
_OF_HISTORIES = ("user_id", "items", "times", "worth", "disliked", "disliked_times")
_History = tuple[list[str], list[int] | None, list[float] | None]


class Written(NamedTuple):
    """A user's rows of ``recommendations``."""

    items: list[str]
    scores: list[float | None]
    propensities: list[float | None] | None
    """Of the items that were drawn at random, given that their slots went to chance. None if none was."""


class _ByUser:
    """A table's rows, found by their user."""

    def __init__(self, rows: pa.Table, *order: str) -> None:
        rows = rows.sort_by([(name, "ascending") for name in ("user_id", *order)]).combine_chunks()
        users, lengths = pc.value_counts(rows["user_id"]).flatten()
        self._places = {user: place for place, user in enumerate(users.to_pylist())}
        self._rows, self._offsets = rows.drop_columns("user_id"), offsets_of(np.asarray(lengths))

    def __contains__(self, user_id: object) -> bool:
        return user_id in self._places

    def of(self, user_id: str | None) -> pa.Table | None:
        place = None if user_id is None else self._places.get(user_id)
        return None if place is None else self._rows[self._offsets[place] : self._offsets[place + 1]]


class LoadedRun:
    """A run's model, lists and histories, over which lies whatever ``overlay`` gives at each request."""

    def __init__(self, lake: LakeStore, run_id: str, overlay: Callable[[], Overlay] | None = None) -> None:
        if (listed := written_settings(lake, run_id)) is None:
            raise InputError(f"run {run_id} has no lists yet; `tailwise recommend` writes them")
        settings, dataset = listed.config.recommend, listed.users
        self.run_id, self.k, self._explore = run_id, settings.k, settings.explore
        self.config = load_config(base=(stored_config(lake, run_id) or {}) | listed.sections)
        self.learned = last_posted(lake, dataset)
        """For each book of events, the number of the last one that the histories hold."""
        self.top_rating = _top_rating(lake)
        self.worth_by_kind: dict[EventKind, float] = {}
        """What the posted events that have been judged count as."""
        self.recommender = Recommender(lake.model(run_id), fallback=settings.fallback, overlay=overlay)
        self.recommender.keep_to(request_of(self.config, 0).exposure)
        lists, drawn = lake.read("recommendations", run_id=run_id), ["probability"] * bool(settings.explore)
        self._lists = _ByUser(lists.select(["user_id", "rank", "item_id", "score", *drawn]), "rank")
        self._whole = bool((step := last_listed(lake, run_id)) and WRITING not in step.settings)
        indexed = step and self._whole and "probes" in step.result.get("search", ())
        # An index would have to be laid out again at each change of the prices.
        if indexed and not settings.allocates and (file := lake.model(run_id) / INDEX).exists():
            self.recommender.retriever.finder = Index.from_bytes(file.read_bytes())
        sequences = lake.files("sequences")
        columns = [name for name in _OF_HISTORIES if name in sequences.schema.names]
        histories = sequences.to_table(columns, ds.field("dataset_id") == dataset)
        self._histories, self._timed = _ByUser(histories), histories["times"].null_count < len(histories)
        self._weighed = "worth" in columns and histories["worth"].null_count < len(histories)
        self.sales = LiveSales(self.recommender, _span_events(histories, self.config.train.live_hours))
        self._item_ids = (
            lake.read("item_popularity", dataset_id=dataset).sort_by("item_index")["item_id"].combine_chunks()
        )
        numbers = self.recommender.catalogue.numbers(self._item_ids)
        self._known = (numbers >= 0) & (numbers < self.recommender.retriever.ranker.size)
        first = self.recommender.asker(self._item_ids[:1].to_pylist(), user_id="")
        self.recommender.lists(first)  # which fills its caches
        self.titles = self.recommender.explainer.titles
        with suppress(ValueError):  # lists of an earlier release have no sales
            self.recommender.placements.sales()

    def user(self, user_id: Id | None) -> str | None:
        """Give a user's id as the lake spells it, or None for one who has been forgotten."""
        spelt = None if user_id is None else self.spelt(user_id)
        return None if spelt is None or self.recommender.has_forgotten(spelt) else spelt

    def spelt(self, user_id: Id) -> str:
        return as_spelt_in(self._lists, as_spelt_in(self._histories, id_text(user_id)))

    def item(self, item_id: Id) -> str:
        """Give an item's id as the lake spells it."""
        (number,) = self.recommender.catalogue.numbers([item_id])
        return id_text(item_id) if number < 0 else str(self.recommender.catalogue.ids[number])

    def is_personal(self, user_id: str | None) -> bool:
        """Tell whether a user's written list comes from the model, and not from the fallback."""
        if self.recommender.stored.model.settings.backbone == "given":
            return True
        rows = self._histories.of(user_id)
        return rows is not None and bool(self._known[np.asarray(rows["items"][0].values)].any())

    def written(self, user_id: str, k: int) -> Written | None:
        """Give a user's rows of ``recommendations``, unless those cannot be the answer."""
        fits = k == self.k if self.recommender.exclude_seen == "mostly" else k <= self.k  # a mix goes by the length
        rows = self._lists.of(user_id) if fits else None
        running = self.recommender.running
        if rows is None or (len(rows) < k and not self._whole) or (running and running.urgent):
            return None
        items, closed = rows["item_id"][:k].to_pylist(), self.recommender.excluded()
        if closed is not None and closed[self.recommender.catalogue.numbers(items)].any():
            return None
        scores = rows["score"][:k].to_pylist()
        if not self._explore or None not in scores:
            return Written(items, scores, None)
        chances = zip(scores, rows["probability"][:k].to_pylist(), strict=True)
        return Written(items, scores, [own / self._explore if score is None else None for score, own in chances])

    def history(self, user_id: str | None, recent: Sequence[PostedEvent] = ()) -> _History:
        """Give a user's items as of the run's lists and then the ``recent`` ones, with any times and worth."""
        items, times, worth = list[str](), list[int](), list[float]()
        if (rows := self._histories.of(user_id)) is not None:
            own = _events(rows, "items", "times")
            items, times = self._item_ids.take(own.values).to_pylist(), [] if own.times is None else own.times.tolist()
            worth = rows["worth"][0].as_py() if self._weighed else []
        once = {(each["time"], each["item_id"], each.get("event_type")): each for each in recent if each["worth"] > 0}
        for event in sorted(once.values(), key=lambda each: each["time"]):
            at = bisect_right(times, event["time"] // 10**6) if self._timed else len(items)
            items.insert(at, event["item_id"])
            times.insert(at, event["time"] // 10**6)
            worth.insert(at, event["worth"])
        return items, times if self._timed and items else None, worth if self._weighed and items else None

    def disliked(self, user_id: str | None, recent: Sequence[PostedEvent] = ()) -> list[str]:
        """Give the items that a user has disliked or returned, and not taken since."""
        rows, stands = self._histories.of(user_id), dict[str, bool]()
        if rows is not None and "disliked" in rows.column_names and not rows["disliked"].null_count:
            own = standing(_events(rows, "disliked", "disliked_times"), _events(rows, "items", "times"))
            stands = dict.fromkeys(self._item_ids.take(own.values).to_pylist(), True)
        stands |= {each["item_id"]: each["worth"] < 0 for each in sorted(recent, key=lambda each: each["time"])}
        return [item for item, still in stands.items() if still]


def _top_rating(lake: LakeStore) -> float | None:
    """Give the highest of the lake's first ratings, which are enough to tell their scale."""
    rated = lake.files("events").head(_RATINGS, ["rating"], ds.field("rating").is_valid())
    return top_rating(rated)


def _span_events(histories: pa.Table, hours: float | None) -> int:
    """Count the events that fall into a live span on average."""
    times = pc.list_flatten(histories["times"]).cast(pa.int64())
    offsets = offsets_of(np.asarray(pc.list_value_length(histories["items"]), dtype=np.int64))
    events = Ragged(np.arange(0), offsets, np.asarray(times) // 10**6 if len(times) else None)
    return max(int(span_share(events, hours and 3600 * hours) * offsets[-1]), 1)


def _events(row: pa.Table, items: str, times: str) -> Ragged:
    """Read one user's array of items, with the Unix times in another if that has any."""
    values, moments = np.asarray(row[items][0].values, dtype=np.int64), row[times][0].values
    seconds = np.asarray(moments.cast(pa.int64())) // 10**6 if moments else None
    return Ragged(values, np.array([0, len(values)]), seconds)
