"""One part's rows of the table ``placements``."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from tailwise.jobs.serving.parts import LakePart
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.settings.placements import OF_AN_ITEM, PlacementSettings

_FOR_EVERYONE = ("trending", "new")


def placed_rows(part: LakePart, for_you: Lists, prices: Floats | None) -> Iterator[pa.Table]:
    """List each placement for the part's users, or for its share of the items, or in the first part for everyone.

    ``for_you`` are the users' own lists, and ``prices`` those of their allocation.
    """
    recommender, k, item_ids = part.recommender, part.request.k, part.recommender.catalogue.ids
    for name, own in recommender.placements.answerable.items():
        cheap = own.kind != "similar" or len(item_ids) ** 2 <= part.data.config.recommend.exact_up_to
        if not (cheap if own.table is None else own.table):
            continue
        if own.kind in OF_AN_ITEM:
            items = part.own_items
            lists = recommender.item_lists(items, own.k or k, recommender.excluded(), {"placement": name})
            rows = lists.table("for_item_id", item_ids.take(items), "item_id", item_ids)
        elif own.kind in _FOR_EVERYONE:
            nobody = recommender.query(pa.array([""] * (part.index == 0), pa.string()))
            answering, query = recommender.asked(replace(nobody, k=k), None, None, {"placement": name})
            rows = answering.lists(query).table("user_id", pa.nulls(len(query), pa.string()), "item_id", item_ids)
        else:
            lists = for_you if _is_for_you(part, own) else _of_users(part, name, prices)
            rows = lists.table("user_id", part.query.attributes.ids, "item_id", item_ids)
        for column in {"user_id", "for_item_id"} - set(rows.column_names):
            rows = rows.append_column(column, pa.nulls(len(rows), pa.string()))
        rows = rows.append_column("placement", pa.repeat(name, len(rows)))
        yield rows.select(sorted(rows.column_names))


def _is_for_you(part: LakePart, own: PlacementSettings) -> bool:
    """Tell whether these are discoveries, where the run's own lists hold nothing else and do not explore."""
    alike = part.request.exclude_seen is True and not (part.request.explore or part.recommender.policy.rules.repeats)
    return alike and replace(own, table=None) == PlacementSettings(kind="discover")


def _of_users(part: LakePart, name: str, prices: Floats | None) -> Lists:
    users = replace(part.query, exploring=None, prices=prices if len(part.query.histories.values) else None)
    recommender, query = part.recommender.asked(users, None, None, {"placement": name})
    return recommender.lists(query)
