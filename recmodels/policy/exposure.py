"""Limits on exposure in the user's words, and what is said of the places that the items got."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tailwise.recmodels.data.groups import GROUPS, gini, popularity_groups
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.policy.allocation import Allocated, allocate
from tailwise.recmodels.policy.limits import Limits, one_group
from tailwise.recmodels.policy.lister import Ask, Lister
from tailwise.recmodels.policy.scorer import Askers

_NAMED = 20
"""The most limits that are described one by one."""


@dataclass(frozen=True)
class Exposure:
    """The floors and caps that were asked for: in lists for an item, and as shares of all places for a group."""

    min_exposure: int = 0
    max_exposure: int | None = None
    floors: Mapping[str, float] = field(default_factory=dict)
    caps: Mapping[str, float] = field(default_factory=dict)
    head_share: float = 0.5
    tail_share: float = 0.2

    def __bool__(self) -> bool:
        return bool(self.min_exposure or self.max_exposure or self.floors or self.caps)


class NamedLimits:
    """The limits for so many ``places``. An item that no list may hold has no floor."""

    def __init__(self, asked: Exposure, lister: Lister, barred: Bools | None, places: int) -> None:
        self._item_ids, self._asked, size = lister.item_ids, asked, len(lister.item_ids)
        barred = lister.barred(barred)
        listable = np.ones(size, dtype=bool) if barred is None else ~barred
        items, most = int(listable.sum()), asked.max_exposure or math.inf
        if asked.min_exposure * items > places:
            raise ValueError(
                f"recommend.min_exposure={asked.min_exposure} for {items:,} items needs {asked.min_exposure * items:,} "
                f"places, and the lists have {places:,}; lower it, raise recommend.k, or allow fewer items"
            )
        if items and most * items < places:
            raise ValueError(
                f"recommend.max_exposure={most} for {items:,} items fills {most * items:,} places, and the lists "
                f"have {places:,}; raise it, or lower recommend.k"
            )
        self.limits = Limits.per_item(asked.min_exposure * listable.astype(float), np.full(size, float(most)))
        self._names: list[str] = []
        for name in dict.fromkeys((*asked.floors, *asked.caps)):
            groups, names = self._groups(lister, name)
            floor = math.ceil(round(asked.floors.get(name, 0) * places, 6))
            cap = math.floor(round(asked.caps[name] * places, 6)) if name in asked.caps else math.inf
            self.limits = self.limits.with_groups(groups, [floor] * len(names), [cap] * len(names))
            self._names += names

    def unmet(self, exposure: Ints) -> list[str]:
        """Describe the limits that these places miss: those of groups first, and past twenty only their number."""
        limits, size = self.limits, len(exposure)
        counts, misses, said = limits.counts(exposure), limits.misses(exposure), []
        missed = sorted(np.flatnonzero(misses).tolist(), key=lambda limit: limit < size)
        for limit in missed[:_NAMED]:
            name = f"item {self._item_ids[limit].as_py()}" if limit < size else self._names[limit - size]
            bound = (
                f"cap of {limits.caps[limit]:,.0f}" if misses[limit] > 0 else f"floor of {limits.floors[limit]:,.0f}"
            )
            said.append(f"{name} has {counts[limit]:,.0f} places, against its {bound}")
        return said + ([f"and {len(missed) - _NAMED:,} more"] if len(missed) > _NAMED else [])

    def _groups(self, lister: Lister, name: str) -> tuple[Ragged, list[str]]:
        counts, columns = lister.scorer.counts, lister.scorer.attributes.columns
        column, equals, value = (part.strip() for part in name.partition("="))
        if name == "new":
            return one_group(counts == 0), [name]
        if name in GROUPS:
            groups = popularity_groups(counts, self._asked.head_share, self._asked.tail_share)
            return one_group((groups == GROUPS.index(name)) & (counts > 0)), [name]
        if column not in columns:
            raise ValueError(
                f"recommend.floors and recommend.caps take {', '.join(GROUPS)}, new, or COLUMN or COLUMN=VALUE of the "
                f"catalogue, which has {', '.join(columns) or 'no columns'}; {name!r} is none of these"
            )
        if equals:
            return one_group(columns[column].holds([value])), [name]
        codes, texts = columns[column].coded()
        return codes, [f"{column}={text}" for text in texts.to_pylist()]


def position_weights(places: Ints) -> Floats:
    """How much a place is seen, from 1 for the first: NDCG's discount."""
    return np.asarray(1 / np.log2(places + 2))


def spread(exposure: Ints, weighted: Floats) -> dict[str, float]:
    """Measure how evenly the items share the places, and the same with each place weighted by its position."""
    if not exposure.any():
        return {}
    return {
        "coverage": float(np.mean(exposure > 0)),
        "gini": gini(*np.unique(exposure, return_counts=True)),
        "position_gini": gini(*np.unique(weighted, return_counts=True)),
    }


class OnePart:
    """All users of an allocation, in this process."""

    def __init__(self, lister: Lister, askers: Askers, ask: Ask) -> None:
        self._lister, self._askers, self._ask = lister, askers, ask
        nothing = np.zeros(len(lister.item_ids))
        self.part = lister.drawn(askers, ask, nothing, nothing, None)

    def allocated(self, asked: Exposure) -> tuple[Allocated, list[str]]:
        """Allocate, and describe what could not be met."""
        places = int(self.choose(np.zeros(len(self._lister.item_ids))).sum())
        named = NamedLimits(asked, self._lister, self._ask.barred, places)
        found = allocate(self, named.limits)
        return found, named.unmet(found.exposure)

    def draw(self, prices: Floats, floors: Floats) -> Ints:
        self.part = self._lister.drawn(self._askers, self._ask, prices, floors, self.part)
        return self.choose(prices)

    def choose(self, prices: Floats) -> Ints:
        return self.part.choose(self._ask.k, prices, self._lister.rules.quotas)

    def mend(self, exposure: Ints, limits: Limits, prices: Floats, most_cost: float) -> Ints:
        return self.part.mend(exposure, limits, prices, most_cost, self._lister.rules.quotas)
