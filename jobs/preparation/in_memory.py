"""A dataset of events in memory. It has the filters, the two common splits and the shards of the Spark steps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_intdigest

from tailwise.jobs.config import Config
from tailwise.jobs.lake.attributes import Role
from tailwise.jobs.lake.datasets import DatasetSizes
from tailwise.jobs.lake.run_data import RunData
from tailwise.jobs.preparation.event_rules import baskets_of, dislikes, positives, top_rating, worth_of
from tailwise.jobs.preparation.frames import Events, Ids
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.schemas import BUCKET_BITS
from tailwise.pipelines.settings import (
    FilterSettings,
    PropensitySettings,
    ShardSettings,
    SplitSettings,
)
from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.data.dataset import Part, Shard
from tailwise.recmodels.data.ragged import Ints, Ragged, offsets_of, paired

_SPARK_SEED = 42
"""That of Spark's xxhash64, by which users are dealt to shards."""


@dataclass(frozen=True)
class MemoryData(RunData):
    """What the tables of a dataset would hold."""

    config: Config
    tables: dict[str, pa.Table]
    shards: list[Shard]
    user_ids: Ids
    """By the users' numbers in the shards."""
    item_ids: Ids
    """By the dataset's indices."""
    summary: DatasetSizes
    """The dataset's sizes, as in the result of the popularity job."""
    user_rows: int
    final: bool = False
    described: Mapping[Role, Attributes] = field(default_factory=dict)
    scores: pa.Table | None = None
    fresh: bool = False
    starts: Mapping[Part, int] = field(default_factory=dict)

    def attributes(self, role: Role) -> Attributes:
        return self.described.get(role, Attributes())

    def user_numbers(self) -> pa.Table:
        numbers = np.concatenate([shard.users for shard in self.shards])
        return pa.table({"user_id": self.user_ids.texts.take(numbers), "user_index": numbers})

    def given_scores(self) -> Iterable[pa.RecordBatch]:
        assert self.scores is not None
        lists = self.scores.group_by("user_id", use_threads=False).aggregate([("item_id", "list"), ("score", "list")])
        return list(lists.rename_columns({"item_id_list": "item_ids", "score_list": "scores"}).to_batches())

    def stored_items(self, table: str) -> pa.Table:
        return self.tables[table]

    def open_shards(self) -> list[Shard]:
        numbers = np.argsort(self.order())
        return [self.numbered(shard, numbers) for shard in self.shards]


def dataset_of(events: Events, config: Config) -> MemoryData:
    """Filter and split events, count the items, and deal the users to shards."""
    kind = config.split.kind_for(events.timed, events.timed and pc.count_distinct(events.rows["time"]).as_py() == 1)
    rows = _filtered(ordered := in_order(events.rows), config.filter)
    if not len(rows):
        raise InputError(f"the filters leave none of the {len(events.rows):,} events; check the filter settings")
    users, times = rows["user"].to_numpy(), rows["time"].to_numpy() if events.timed else None
    parts = np.zeros(len(rows), dtype=np.int64)
    if kind == "later":
        halves = _hashes(events.users.texts) % 2 == 0
        parts = rows["later"].to_numpy() * np.where(halves[users], Part.TEST, Part.VALIDATION)
    elif config.split.hold_out:
        parts = _by_time(times, config.split) if kind == "time" and times is not None else _leave_one_out(users)
    numbers, items = np.unique(rows["item"].to_numpy(), return_inverse=True)
    counts = [np.bincount(items[parts == part], minlength=len(numbers)) for part in Part]
    if not counts[Part.TRAIN].any():
        raise InputError(f"the {kind} split leaves nothing to train on; check the split settings")

    item_ids, (distinct, lengths) = events.items.take(numbers), np.unique(users, return_counts=True)
    tables = {
        "item_popularity": pa.table([item_ids.texts, *counts], ["item_id", "count", "validation_count", "test_count"]),
        "propensities": _propensities(counts[Part.TRAIN], config.propensity, config.train.catalogue == "all"),
    }
    whole = Shard(distinct, Ragged(items, offsets_of(lengths)), parts, None if times is None else times // 10**6)
    indices = np.full(len(events.items.texts), -1)
    indices[numbers] = np.arange(len(numbers))
    disliked = dislikes(ordered, config.filter, distinct, indices, top := top_rating(ordered))
    whole = replace(whole, worth=worth_of(rows, config.worth), disliked=disliked, baskets=baskets_of(rows))
    summary = DatasetSizes(split=kind, users=len(distinct), items=len(numbers), events=len(rows))
    summary["train"], summary["validation"], summary["test"] = (int(counts[part].sum()) for part in Part)
    if top is not None:
        summary["top_rating"] = top
    shards = _dealt(whole, events.users, config.shards)
    held = [part for part in (Part.VALIDATION, Part.TEST) if kind == "time" and counts[part].any()]
    starts = {part: int(np.asarray(whole.times)[parts == part].min()) for part in held}
    return MemoryData(config, tables, shards, events.users, item_ids, summary, int(distinct[-1]) + 1, starts=starts)


def in_order(rows: pa.Table) -> pa.Table:
    """Sort by user, time, sequence and position. Where there is an order, rows equal in every value are one event."""
    order = [name for name in ("time", "sequence") if name in rows.column_names]
    placed = rows.append_column("position", pa.array(np.arange(len(rows))))
    if order:
        values = [name for name in rows.column_names if name not in ("weight", "basket", "later")]
        keys = placed.select([*values, "position"])
        if "weight" in rows.column_names:  # a return can bear its purchase's time
            keys, values = (
                keys.append_column("return", pc.less(rows["weight"], 0).fill_null(False)),
                [*values, "return"],
            )
        placed = placed.take(keys.group_by(values).aggregate([("position", "min")])["position_min"])
    return placed.sort_by([(name, "ascending") for name in ("user", *order, "position")])


def _filtered(rows: pa.Table, settings: FilterSettings) -> pa.Table:
    rows = positives(rows, settings)
    rows = rows.filter(_events_of_own(rows, "user") <= settings.max_user_events)
    if settings.repeats != "keep":
        pairs, step = paired(rows["user"].to_numpy(), rows["item"].to_numpy()), 1 if settings.repeats == "first" else -1
        rows = rows.take(np.sort(np.arange(len(rows))[::step][np.unique(pairs[::step], return_index=True)[1]]))
    while True:
        enough = _events_of_own(rows, "user") >= settings.min_user_events
        enough &= _events_of_own(rows, "item") >= settings.min_item_events
        rows = rows.filter(enough)
        if enough.all() or not settings.iterate:
            return rows


def _events_of_own(rows: pa.Table, column: str) -> Ints:
    """For each row, count the events of its user or its item."""
    numbers = rows[column].to_numpy()
    return np.asarray(np.bincount(numbers)[numbers])


def _leave_one_out(users: Ints) -> Ints:
    lengths = np.unique(users, return_counts=True)[1]
    events = Ragged(users, offsets_of(lengths))
    return np.where(lengths[events.rows] >= 3, np.maximum(Part.TEST - events.ages, Part.TRAIN), Part.TRAIN)


def _by_time(micros: Ints, settings: SplitSettings) -> Ints:
    validation_share, test_share = settings.shares
    validation, test = settings.starts
    if test is None:
        test = _cut(micros, 1 - test_share)
        validation = _cut(micros, 1 - test_share - validation_share) if validation is None else validation
    elif validation is None:
        validation = _cut(micros[micros < test], 1 - validation_share)
    return np.select([micros >= test, micros >= validation], [Part.TEST, Part.VALIDATION], Part.TRAIN)


def _cut(micros: Ints, share: float) -> int:
    """Find a time with at least this share of the events before it. Events of one instant stay together."""
    before = round(len(micros) * share)
    return int(np.partition(micros, before - 1)[before - 1]) + 1 if before else int(np.iinfo(np.int64).min)


def _propensities(counts: Ints, settings: PropensitySettings, with_cold: bool) -> pa.Table:
    """Give θ⁺ and θ⁻ of DCR Eq. 25, and the IPS weights."""
    floored, most = np.maximum(counts, 1), counts.max()
    cap = np.quantile(1 / (floored if with_cold else floored[counts > 0]), settings.ips_cap_quantile) * most
    capped = np.minimum(most / floored, cap)
    weights = {"ips": most / floored, "ips_c": capped, "ips_cn": capped / cap}
    return pa.table(
        {
            "positive": np.maximum((floored / most) ** settings.positive_exponent, settings.positive_floor),
            "negative": np.maximum((1 - counts / most) ** settings.negative_exponent, settings.negative_floor),
        }
        | {name: values**settings.ips_exponent for name, values in weights.items()}
    )


def _hashes(texts: pa.Array) -> Ints:
    hashes = [xxh64_intdigest(text, _SPARK_SEED) for text in texts.cast(pa.binary()).to_pylist()]
    return np.array(hashes, dtype=np.uint64).view(np.int64)


def _dealt(whole: Shard, users: Ids, settings: ShardSettings) -> list[Shard]:
    """Deal users to shards of about equal numbers of events, in the order of their ids' hashes."""
    buckets = _hashes(users.texts.take(whole.users)) >> 64 - BUCKET_BITS
    order = np.argsort(buckets, kind="stable")
    before = offsets_of(whole.items.lengths[order])[np.searchsorted(buckets[order], buckets[order])]
    shard = before // settings.events_each(len(whole.parts))
    return [whole.take(np.sort(order[shard == number])) for number in range(shard[-1] + 1)]
