"""What a run reads of its dataset, whether that lies in a lake or in memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pyarrow as pa

from tailwise.jobs.config import Config
from tailwise.jobs.lake.attributes import Role
from tailwise.jobs.lake.datasets import TrafficSizes
from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.data.dataset import Part, Popularity, Shard, Shards, cold_last
from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.data.reactions import Traffic

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.cases import HeldOut

_COUNTS = ("count", "validation_count", "test_count")


class RunData(ABC):
    """A dataset as one run sees it. The items that its model knows come first, and the cold ones after them."""

    config: Config
    user_rows: int
    final: bool
    """Whether every event is a training event, as for the fit that is served."""
    fresh: bool
    """Whether validation's are, as for the fit that test measures when lists have a live span."""
    starts: Mapping[Part, int]
    """Under the time split, the Unix time at which each held-out part starts."""
    traffic: TrafficSizes | None = None
    """The sizes of the dataset's random traffic, if it has any."""

    @abstractmethod
    def stored_items(self, table: str) -> pa.Table:
        """Give ``item_popularity`` or ``propensities`` in the order of the dataset's own indices."""

    @abstractmethod
    def open_shards(self) -> Shards:
        """Give the users' events, with the run's item numbers."""

    @abstractmethod
    def attributes(self, role: Role) -> Attributes:
        """Give the latest catalogue, or the users' attributes."""

    @abstractmethod
    def user_numbers(self) -> pa.Table:
        """Give the dataset's ``user_id`` and ``user_index``."""

    @abstractmethod
    def given_scores(self) -> Iterable[pa.RecordBatch]:
        """Give another system's ``item_ids`` and ``scores`` for each ``user_id``, in pieces and always in one order."""

    def recent_from(self) -> int | None:
        """Give the Unix time from which on events are new to a warm start's model, if older ones are only replayed."""
        return None

    def at(self, **stage: bool) -> Self:
        """Give the data of the evaluated fit, or with ``final`` or ``fresh`` that of a later one."""
        return cast(Self, replace(cast(Any, self), **{"final": False, "fresh": False} | stage))

    def before(self, part: Part) -> Self:
        """Give the data of the fit that is measured on a held-out part."""
        return self.at(fresh=part == Part.TEST and self.config.train.live_hours is not None and len(self.starts) > 1)

    def items(self, table: str) -> pa.Table:
        """Give ``item_popularity`` or ``propensities``, in the order of the run's item numbers."""
        return self.stored_items(table).take(self.order())

    def known_items(self) -> pa.Table:
        """Give the rows of ``item_popularity`` for the items that the model knows."""
        items = self.items("item_popularity")
        return items if self._knows_all else items.filter(self._learned(items) > 0)

    def order(self) -> Ints:
        """Give the dataset's index of each of the run's items."""
        counts = self._learned(self.stored_items("item_popularity"))
        return np.arange(len(counts)) if self._knows_all else cold_last(counts)

    def popularity(self) -> Popularity:
        known = self.known_items()
        columns = self.items("propensities")[: len(known)].append_column("count", known["count"])
        found = Popularity(**{field.name: columns[field.name].to_numpy().astype(float) for field in fields(Popularity)})
        return found.grown(self._learned(known)) if self.final or self.fresh else found

    def protocol(self, part: Part) -> "HeldOut":
        from tailwise.recmodels.evaluation.cases import HeldOut

        items = self.items("item_popularity")
        known = self.known_items()["count"].to_numpy().astype(float)
        known = self._learned(self.known_items()) if self.fresh else known
        return HeldOut(
            part,
            self.config.evaluate,
            self.config.exclude_seen,
            _total(items, part),
            known,
            self._traffic(len(known)),
            self.starts.get(part),
            self.config.train.live_hours,
        )

    def like_effects(self) -> Floats:
        """Give how far each item's like rate under random traffic lies above everyone's."""
        return np.asarray(self.items("propensities")["like_effect"].to_numpy(), dtype=float)

    def _traffic(self, items: int) -> Traffic | None:
        if self.traffic is None or self.final:
            return None
        return Traffic.of(**self.traffic["validation"], items=items, evidence=self.config.train.evidence)

    def _learned(self, items: pa.Table) -> Floats:
        """Count each item's events that the fit learns from."""
        return _total(items, Part.TEST if self.final else Part.VALIDATION if self.fresh else Part.TRAIN)

    @property
    def _knows_all(self) -> bool:
        return self.final or self.config.train.catalogue == "all"

    def numbered(self, shard: Shard, numbers: Ints) -> Shard:
        """Give a shard the run's item ``numbers``. The events that a later fit learns from become training events."""
        if self.final or self.fresh:
            learned = self.final | (shard.parts == Part.VALIDATION)
            shard = replace(shard, parts=np.where(learned, Part.TRAIN, shard.parts))
        return shard.renumbered(numbers)


def _total(items: pa.Table, last: Part) -> Floats:
    """Count each item's events in the parts up to this one."""
    return np.asarray(np.sum([items[name].to_numpy() for name in _COUNTS[: last + 1]], axis=0, dtype=float))
