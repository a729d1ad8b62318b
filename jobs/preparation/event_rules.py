"""What the events of an Arrow table count as. ``pipelines.filters`` does the same in Spark."""

from functools import reduce
from operator import or_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import DISLIKES, STAR_SCALES, FilterSettings, WorthSettings
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged


def positives(rows: pa.Table, settings: FilterSettings) -> pa.Table:
    """Keep the events of the chosen types whose label is not 0, and whose rating is high enough."""
    for key, role in (("event_types", "event_type"), ("min_rating", "rating"), ("min_weight", "weight")):
        if getattr(settings, key) is not None and role not in rows.column_names:
            raise InputError(f"filter.{key} needs a column that the frame seems to lack; name it with input.{role}")
    if settings.event_types is not None:
        rows = rows.filter(pc.utf8_lower(pc.field("event_type")).isin([name.lower() for name in settings.event_types]))
    elif "event_type" in rows.column_names:
        rows = rows.filter(~pc.utf8_lower(pc.field("event_type")).isin(DISLIKES))
    if "weight" in rows.column_names:
        rows = rows.filter(pc.field("weight").is_null() | (pc.field("weight") > 0))
        rows = rows if settings.min_weight is None else rows.filter(pc.field("weight") >= settings.min_weight)
    if "label" in rows.column_names:
        rows = rows.filter(pc.field("label") == 1)
    return rows if settings.min_rating is None else rows.filter(pc.field("rating") >= settings.min_rating)


def top_rating(rows: pa.Table) -> float | None:
    """Give the highest rating, which tells whether ratings are stars."""
    return pc.max(rows["rating"]).as_py() if "rating" in rows.column_names else None


def dislikes(rows: pa.Table, settings: FilterSettings, users: Ints, items: Ints, top: float | None) -> Ragged | None:
    """Give the events that speak against their item, as the Spark step does, or None if there are none.

    The rows are ``in_order``. ``users`` are rising, and ``items`` give each of the rows' items its number, or -1.
    ``top`` is the ``top_rating`` of the whole log, of which the rows may be only a few.
    """
    tests = {"label": pc.field("label") == 0, "weight": pc.field("weight") < 0}
    tests["event_type"] = pc.utf8_lower(pc.field("event_type")).isin(DISLIKES)
    if settings.min_rating is not None:
        tests["rating"] = pc.field("rating") < settings.min_rating
    elif "rating" in rows.column_names and top in STAR_SCALES:
        tests["rating"] = pc.field("rating") <= 1
    rows = rows.filter(reduce(or_, (own for name, own in tests.items() if name in rows.column_names), pc.scalar(False)))
    rows = rows.filter(np.isin(rows["user"].to_numpy(), users) & (items[rows["item"].to_numpy()] >= 0))
    offsets = np.append(np.searchsorted(rows["user"].to_numpy(), users), len(rows))
    times = rows["time"].to_numpy() // 10**6 if "time" in rows.column_names else None
    return Ragged(items[rows["item"].to_numpy()], offsets, times) if len(rows) else None


def worth_of(rows: pa.Table, settings: WorthSettings) -> Floats | None:
    """Give how much each event counts, or None if all count the same."""
    if settings.by_type and "event_type" not in rows.column_names:
        raise InputError("worth.by_type needs a column that the frame seems to lack; name it with input.event_type")
    if "weight" not in rows.column_names and not settings.by_type:
        return None
    worth = np.ones(len(rows))
    if "weight" in rows.column_names:
        worth = rows["weight"].cast(pa.float64()).fill_null(1).to_numpy()
        worth = np.log2(1 + worth) if settings.scale == "log" else worth
    for name, factor in settings.by_type.items():
        of_type = pc.equal(pc.utf8_lower(rows["event_type"]), name.lower()).fill_null(False)
        worth = worth * np.where(of_type.to_numpy(), factor, 1)
    return worth


def baskets_of(rows: pa.Table) -> Ints | None:
    """Give each event a number for its order, or 0 if it has none. None if the rows name no orders."""
    if "basket" not in rows.column_names:
        return None
    return np.asarray(rows["basket"].combine_chunks().dictionary_encode().indices.fill_null(-1), dtype=np.int64) + 1
