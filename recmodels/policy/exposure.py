"""Limits on exposure in the user's words, and what is said of the slots that the items got."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tailwise.recmodels.data.groups import GROUPS, gini, popularity_groups
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.policy.limits import Limits, one_group
from tailwise.recmodels.sources.catalogue import Catalogue

_NAMED = 20
"""The most limits that are described one by one."""


def limited(name: str) -> tuple[str, str | None]:
    """Split the name of a floor or a cap, ``COLUMN`` or ``COLUMN=VALUE``, into the column and any value."""
    column, equals, value = (part.strip() for part in name.partition("="))
    return column, value if equals else None


@dataclass(frozen=True)
class Exposure:
    """The floors and caps that were asked for: in lists for an item, and as shares of all slots for a group."""

    min_exposure: int = 0
    max_exposure: int | None = None
    floors: Mapping[str, float] = field(default_factory=dict)
    caps: Mapping[str, float] = field(default_factory=dict)
    head_share: float = 0.5
    tail_share: float = 0.2

    def __bool__(self) -> bool:
        return bool(self.min_exposure or self.max_exposure or self.floors or self.caps)

    def groups(self, catalogue: Catalogue, name: str) -> tuple[Ragged, list[str]]:
        """Give the groups that a floor's or a cap's name stands for: those of each item, and each one's own name."""
        counts, columns = catalogue.counts, catalogue.attributes.columns
        column, value = limited(name)
        if name == "new":
            return one_group(counts == 0), [name]
        if name in GROUPS:
            groups = popularity_groups(counts, self.head_share, self.tail_share)
            return one_group((groups == GROUPS.index(name)) & (counts > 0)), [name]
        if value is not None:
            return one_group(columns[column].holds([value])), [name]
        codes, texts = columns[column].coded()
        return codes, [f"{column}={text}" for text in texts.to_pylist()]

    def why_impossible(self, items: int, slots: int) -> str | None:
        """Say so if the limits for single items need more slots than there are, or would leave some unfilled."""
        if self.min_exposure * items > slots:
            return (
                f"recommend.min_exposure={self.min_exposure} for {items:,} items needs {self.min_exposure * items:,} "
                f"places, and the lists have {slots:,}; lower it, raise recommend.k, or allow fewer items"
            )
        if items and (most := self.max_exposure or math.inf) * items < slots:
            return (
                f"recommend.max_exposure={most} for {items:,} items fills {most * items:,} places, and the lists "
                f"have {slots:,}; raise it, or lower recommend.k"
            )
        return None


class NamedLimits:
    """The limits for lists with so many slots in all, with their names. Only a ``listable`` item has a floor."""

    def __init__(self, asked: Exposure, catalogue: Catalogue, listable: Bools, slots: int) -> None:
        self.item_ids, self.listable = catalogue.ids, int(listable.sum())
        caps = np.full(len(catalogue), float(asked.max_exposure or math.inf))
        self.limits = Limits.per_item(asked.min_exposure * listable.astype(float), caps)
        self._names: list[str] = []
        for name in dict.fromkeys((*asked.floors, *asked.caps)):
            groups, names = asked.groups(catalogue, name)
            floor = math.ceil(round(asked.floors.get(name, 0) * slots, 6))
            cap = math.floor(round(asked.caps[name] * slots, 6)) if name in asked.caps else math.inf
            self.limits = self.limits.with_groups(groups, [floor] * len(names), [cap] * len(names))
            self._names += names

    def unmet(self, exposure: Ints) -> list[str]:
        """Describe the limits that these slots miss: those of groups first, and past twenty only their number."""
        limits, size = self.limits, len(exposure)
        counts, misses, said = limits.counts(exposure), limits.misses(exposure), []
        missed = sorted(np.flatnonzero(misses).tolist(), key=lambda limit: limit < size)
        for limit in missed[:_NAMED]:
            name = f"item {self.item_ids[limit].as_py()}" if limit < size else self._names[limit - size]
            bound = (
                f"cap of {limits.caps[limit]:,.0f}" if misses[limit] > 0 else f"floor of {limits.floors[limit]:,.0f}"
            )
            said.append(f"{name} has {counts[limit]:,.0f} places, against its {bound}")
        return said + ([f"and {len(missed) - _NAMED:,} more"] if len(missed) > _NAMED else [])


def position_weights(positions: Ints) -> Floats:
    """How much a slot is seen, from 1 for the first: NDCG's discount."""
    return np.asarray(1 / np.log2(positions + 2))


def spread(exposure: Ints, weighted: Floats) -> dict[str, float]:
    """Measure how evenly the items share the slots, and the same with each slot weighted by its position."""
    if not exposure.any():
        return {}
    return {
        "coverage": float(np.mean(exposure > 0)),
        "gini": gini(*np.unique(exposure, return_counts=True)),
        "position_gini": gini(*np.unique(weighted, return_counts=True)),
    }
