"""A release in a service's memory: its model, its written lists and its users' histories."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.list_settings import WRITING, last_listed, written_settings
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.dislikes import standing
from tailwise.recmodels.data.ids import Id, as_spelt_in, id_text
from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.policy.overlay import Overlay
from tailwise.recmodels.recommender import Recommender

_OF_HISTORIES = ("user_id", "items", "times", "worth", "disliked", "disliked_times")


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
        self.run_id, self.k = run_id, settings.k
        self.recommender = Recommender(lake.model(run_id), fallback=settings.fallback, overlay=overlay)
        lists = lake.read("recommendations", run_id=run_id)
        self._lists = _ByUser(lists.select(["user_id", "rank", "item_id", "score"]), "rank")
        self._whole = bool((step := last_listed(lake, run_id)) and WRITING not in step.settings)
        sequences = lake.files("sequences")
        columns = [name for name in _OF_HISTORIES if name in sequences.schema.names]
        self._histories = _ByUser(sequences.to_table(columns, ds.field("dataset_id") == dataset))
        self._item_ids = (
            lake.read("item_popularity", dataset_id=dataset).sort_by("item_index")["item_id"].combine_chunks()
        )
        numbers = self.recommender.catalogue.numbers(self._item_ids)
        self._known = (numbers >= 0) & (numbers < self.recommender.retriever.ranker.size)
        self.titles = self.recommender.policy.items.titles()
        self.recommender.recommend(self._item_ids[:1].to_pylist(), user_id="")  # which fills its caches
        with suppress(ValueError):  # lists of an earlier release have no sales
            self.recommender.placements.sales()

    def user(self, user_id: Id | None) -> str | None:
        """Give a user's id as the lake spells it, or None for one who has been forgotten."""
        if user_id is None:
            return None
        spelt = as_spelt_in(self._lists, as_spelt_in(self._histories, id_text(user_id)))
        return None if self.recommender.has_forgotten(spelt) else spelt

    def is_personal(self, user_id: str) -> bool:
        """Tell whether a user's written list comes from the model, and not from the fallback."""
        if self.recommender.stored.model.settings.backbone == "given":
            return True
        rows = self._histories.of(user_id)
        return rows is not None and bool(self._known[np.asarray(rows["items"][0].values)].any())

    def written(self, user_id: str, k: int) -> list[tuple[str, float | None]] | None:
        """Give a user's rows of ``recommendations``, unless those cannot be the answer."""
        fits = k == self.k if self.recommender.exclude_seen == "mostly" else k <= self.k  # a mix goes by the length
        rows = self._lists.of(user_id) if fits else None
        if rows is None or (len(rows) < k and not self._whole):
            return None
        items, closed = rows["item_id"][:k].to_pylist(), self.recommender.excluded()
        if closed is not None and closed[self.recommender.catalogue.numbers(items)].any():
            return None
        return list(zip(items, rows["score"][:k].to_pylist(), strict=True))

    def history(self, user_id: str | None) -> tuple[list[str], list[int] | None, list[float] | None]:
        """Give a user's items as of the run's lists, with their times and their worth if they have those."""
        rows = self._histories.of(user_id)
        if rows is None:
            return [], None, None
        own = _events(rows, "items", "times")
        worth = rows["worth"][0].as_py() if "worth" in rows.column_names else None
        return self._item_ids.take(own.values).to_pylist(), None if own.times is None else own.times.tolist(), worth

    def disliked(self, user_id: str | None) -> list[str]:
        """Give the items that a user has disliked or returned, and not taken since."""
        rows = self._histories.of(user_id)
        if rows is None or "disliked" not in rows.column_names or rows["disliked"].null_count:
            return []
        own = standing(_events(rows, "disliked", "disliked_times"), _events(rows, "items", "times"))
        return list(self._item_ids.take(own.values).to_pylist())


def _events(row: pa.Table, items: str, times: str) -> Ragged:
    """Read one user's array of items, with the Unix times in another if that has any."""
    values, moments = np.asarray(row[items][0].values, dtype=np.int64), row[times][0].values
    seconds = np.asarray(moments.cast(pa.int64())) // 10**6 if moments else None
    return Ragged(values, np.array([0, len(values)]), seconds)
