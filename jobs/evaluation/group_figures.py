"""Exposure and hits by the values of a catalogue's columns, such as its suppliers, brands or categories."""

from typing import TYPE_CHECKING, cast

import numpy as np

from tailwise.jobs.config import Config
from tailwise.jobs.evaluation.results import GroupFigures
from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.policy.exposure import limited

if TYPE_CHECKING:
    from tailwise.recmodels.evaluation.measure import Measurement

_COLUMNS, _VALUES = 3, 12
_USUAL = ("supplier", "vendor", "seller", "brand", "manufacturer", "categor", "department", "genre")


def group_figures(
    config: Config, items: Attributes, shipped: "Measurement", unspread: "Measurement | None"
) -> dict[str, list[GroupFigures]]:
    """Describe the columns that have limits, and a few that group the items. ``items`` are in the dataset's order.

    Of each come the values with most slots, and those that a limit names.
    """
    limits = [limited(name) for name in (*config.recommend.floors, *config.recommend.caps)]
    bounded = [name for name in dict(limits) if name in items.columns]
    others = [name for name, column in items.columns.items() if column.kind in ("category", "tags")]
    others.sort(key=lambda name: next((at for at, word in enumerate(_USUAL) if word in name.lower()), len(_USUAL)))
    totals = {"items": np.ones(len(items)), "slots": shipped.exposure[0], "hits": shipped.hits.counts[0]}
    if unspread is not None:
        totals |= {"unspread_slots": unspread.exposure[0], "unspread_hits": unspread.hits.counts[0]}
    found = {}
    for name in list(dict.fromkeys((*bounded, *others)))[: max(_COLUMNS, len(bounded))]:
        codes, texts = items.columns[name].coded()
        shares = {
            key: np.bincount(codes.values, own[codes.rows], len(texts)) / max(own.sum(), 1)
            for key, own in totals.items()
        }
        named, values = {value.lower() for column, value in limits if column == name and value}, texts.to_pylist()
        order = np.argsort(-shares["slots"], kind="stable").tolist()
        shown = [at for place, at in enumerate(order) if place < _VALUES or values[at].lower() in named]
        found[name] = [
            cast(GroupFigures, {"name": values[at]} | {key: float(own[at]) for key, own in shares.items()})
            for at in shown
        ]
    return {name: rows for name, rows in found.items() if len(rows) > 1}
