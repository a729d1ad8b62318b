"""The release that is being served, and the change to the next one."""

import gc
import threading
from collections.abc import Callable
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from tailwise.jobs.errors import first_line
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.releases import live_run
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.compute.devices import use_threads
from tailwise.recmodels.data.dislikes import standing
from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.recommender import Recommender

Stamp = tuple[str, object, int | None]
"""The live run, when its lists were written, and the last forgetting."""
_OF_HISTORIES = ("user_id", "items", "times", "worth", "disliked", "disliked_times")


class _ByUser:
    """A table's rows, found by their user."""

    def __init__(self, rows: pa.Table, *order: str) -> None:
        rows = rows.sort_by([(name, "ascending") for name in ("user_id", *order)]).combine_chunks()
        users, lengths = pc.value_counts(rows["user_id"]).flatten()
        self._places = {user: place for place, user in enumerate(users.to_pylist())}
        self._rows, self._offsets = rows.drop_columns("user_id"), offsets_of(np.asarray(lengths))

    def of(self, user_id: str) -> pa.Table | None:
        place = self._places.get(user_id)
        return None if place is None else self._rows[self._offsets[place] : self._offsets[place + 1]]


class Live:
    """A run in memory: its model, its written lists and its users' histories."""

    def __init__(self, lake: LakeStore, run_id: str) -> None:
        step = lake.steps("recommend").get(run_id)
        if step is None:
            raise InputError(f"run {run_id} has no lists yet; `tailwise recommend` writes them")
        settings, dataset = step.settings.get("recommend", {}), step.settings["users"]
        self.run_id, self.k = run_id, int(settings.get("k", 10))
        self.recommender = Recommender(lake.model(run_id), fallback=settings.get("fallback", "most_popular"))
        lists = lake.read("recommendations", run_id=run_id)
        self._lists = _ByUser(lists.select(["user_id", "rank", "item_id", "score"]), "rank")
        sequences = lake.files("sequences")
        columns = [name for name in _OF_HISTORIES if name in sequences.schema.names]
        self._histories = _ByUser(sequences.to_table(columns, ds.field("dataset_id") == dataset))
        self._item_ids = (
            lake.read("item_popularity", dataset_id=dataset).sort_by("item_index")["item_id"].combine_chunks()
        )
        self.titles = self.recommender.policy.items.titles()
        self.recommender.recommend(self._item_ids[:1].to_pylist(), user_id="")  # which fills its caches

    def written(self, user_id: str, k: int) -> list[tuple[str, float | None]] | None:
        """Give a user's rows of ``recommendations``, unless those cannot be the answer."""
        fits = k == self.k if self.recommender.exclude_seen == "mostly" else k <= self.k  # a mix goes by the length
        rows = self._lists.of(user_id) if fits else None
        if rows is None:
            return None
        found = list(zip(rows["item_id"][:k].to_pylist(), rows["score"][:k].to_pylist(), strict=True))
        return found if self.recommender.blocked.isdisjoint(item for item, _ in found) else None

    def history(self, user_id: str) -> tuple[list[str], list[int] | None, list[float] | None]:
        """Give a user's items as of the run's lists, with their times and their worth if they have those."""
        rows = self._histories.of(user_id)
        if rows is None:
            return [], None, None
        own = _events(rows, "items", "times")
        worth = rows["worth"][0].as_py() if "worth" in rows.column_names else None
        return self._item_ids.take(own.values).to_pylist(), None if own.times is None else own.times.tolist(), worth

    def disliked(self, user_id: str) -> list[str]:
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


class Following:
    """Loads the live run, and in a thread each later one. The one before answers until the next is whole."""

    def __init__(self, lake: LakeStore, seconds: float, say: Callable[[str], None]) -> None:
        self._lake, self._seconds, self._say = lake, seconds, say
        self.problem: str | None = None
        """Why the newest run is not the one that is served."""
        use_threads(1)
        self._versions, self._stamp = self._table_versions(), self._stamp_now()
        self.live = Live(lake, self._stamp[0])
        gc.freeze()  # a full collection over the libraries' objects would hold a request up
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _follow(self) -> None:
        while not self._stop.wait(self._seconds):
            try:
                if (versions := self._table_versions()) != self._versions:
                    if (stamp := self._stamp_now()) != self._stamp and stamp[1] is not None:
                        self.live, self._stamp = Live(self._lake, stamp[0]), stamp
                        self._say(f"Serving run {stamp[0]}")
                    self._versions = versions
                self.problem = None
            except Exception as error:  # such as a lake that is out of reach; the next look tries again
                if (problem := first_line(error)) != self.problem:
                    self._say(f"Still serving run {self.live.run_id}: {problem}")
                self.problem = problem

    def _table_versions(self) -> list[int | None]:
        return [self._lake.version(table) for table in ("releases", "steps")]

    def _stamp_now(self) -> Stamp:
        if (run_id := live_run(self._lake)) is None:
            raise InputError(
                f"{self._lake.root} has no lists to serve; `tailwise run` or `tailwise publish` makes them"
            )
        written = [row["finished_at"] for row in self._lake.records("steps", job="recommend", key=run_id)]
        return run_id, next(iter(written), None), len(self._lake.steps("forget"))
