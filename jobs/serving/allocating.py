"""An allocation over a lake's users. Each part's candidates lie in a file, and only numbers per item travel."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors.numpy import load, save

from tailwise.jobs.config import Config
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.lake.inputs import IdLists, RunInputs
from tailwise.jobs.serving.worker import Listed, Served, served_model
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.policy.allocation import Part, allocate
from tailwise.recmodels.policy.exposure import Exposure, NamedLimits
from tailwise.recmodels.policy.limits import Limits
from tailwise.recmodels.policy.policy import PRICES
from tailwise.recmodels.policy.pools import Pools


def exposure_of(config: Config) -> Exposure:
    own, groups = config.recommend, config.evaluate
    return Exposure(own.min_exposure, own.max_exposure, own.floors, own.caps, groups.head_share, groups.tail_share)


@dataclass(frozen=True)
class _Files:
    """Where a worker finds the model, the policy and the parts."""

    lists: IdLists
    folder: Path

    def served(self, data: RunInputs) -> Served:
        return served_model(data, data.run_id, self.lists, self.folder)

    def read(self, index: int) -> Part:
        found = load((self.folder / f"pools-{index}").read_bytes())
        drawn, pools = (
            Pools(Ragged(found[f"{name}_items"].astype(np.int64), found["offsets"]), found[f"{name}_scores"])
            for name in ("drawn", "pools")
        )
        chosen = np.frombuffer((self.folder / f"chosen-{index}").read_bytes(), dtype=bool)
        return Part(drawn, pools, found["stakes"], chosen)

    def write(self, index: int, part: Part, pools: bool = False) -> None:
        if pools:
            arrays: dict[str, Any] = {"offsets": part.pools.items.offsets, "stakes": part.stakes}
            for name, own in (("drawn", part.drawn), ("pools", part.pools)):
                arrays |= {f"{name}_items": own.items.values.astype(np.int32), f"{name}_scores": own.scores}
            write_whole(self.folder / f"pools-{index}", save({n: np.ascontiguousarray(a) for n, a in arrays.items()}))
        write_whole(self.folder / f"chosen-{index}", part.chosen.tobytes())


class LakeParts:
    """The ``Parts`` of an allocation, for so many parts of users."""

    def __init__(self, engines: Engines, data: RunInputs, lists: IdLists, staged: Path, parts: int) -> None:
        self._engines, self._data, self._files, self._parts = engines, data, _Files(lists, staged), parts

    def allocated(self) -> tuple[pa.Table, list[str]]:
        """Allocate. Give the items' prices, and describe what could not be met."""
        places = sum(int(exposure.sum()) for exposure in self._each(_draw, None, None))
        item_ids, named = next(self._each(_limits, places, count=1))
        if isinstance(named, str):
            raise InputError(named)
        found = allocate(self, named.limits)
        return pa.table([item_ids, found.prices], schema=PRICES), named.unmet(found.exposure)

    def listed(self) -> Iterator[Listed]:
        return self._each(_listed)

    def draw(self, prices: Floats, floors: Floats) -> Ints:
        return np.asarray(sum(self._each(_draw, prices, floors / self._parts)))

    def choose(self, prices: Floats) -> Ints:
        return np.asarray(sum(self._each(_choose, prices)))

    def mend(self, exposure: Ints, limits: Limits, prices: Floats, most_cost: float) -> Ints:
        for part in range(self._parts):
            if limits.misses(exposure).any():
                (exposure,) = self._each(_mend, part, exposure, limits, prices, most_cost, count=1)
        return exposure

    def _each(self, work: Callable[..., Any], *shared: Any, count: int | None = None) -> Iterator[Any]:
        return self._engines.map_shards(work, self._data, self._files, *shared, count=count or self._parts)


def _draw(data: RunInputs, index: int, files: _Files, prices: Floats | None, floors: Floats | None) -> Ints:
    """Without prices, start the part."""
    served, before = files.served(data), None if prices is None else files.read(index)
    if prices is None or floors is None:
        prices = floors = np.zeros(len(served.lister.item_ids))
    part = served.lister.drawn(served.part(index), served.ask, prices, floors, before)
    exposure = part.choose(served.ask.k, prices, served.lister.rules.quotas)
    files.write(index, part, pools=True)
    return exposure


def _limits(data: RunInputs, _: int, files: _Files, places: int) -> tuple[pa.Array, NamedLimits | str]:
    """A refusal is returned, as Ray would wrap it."""
    served = files.served(data)
    try:
        return served.lister.item_ids, NamedLimits(exposure_of(data.config), served.lister, served.barred, places)
    except ValueError as error:
        return served.lister.item_ids, str(error)


def _choose(data: RunInputs, index: int, files: _Files, prices: Floats) -> Ints:
    part = files.read(index)
    quotas = files.served(data).lister.rules.quotas if data.config.rules.most_per else None
    exposure = part.choose(data.config.recommend.k, prices, quotas)
    files.write(index, part)
    return exposure


def _mend(
    data: RunInputs, _: int, files: _Files, index: int, exposure: Ints, limits: Limits, prices: Floats, most_cost: float
) -> Ints:
    part = files.read(index)
    quotas = files.served(data).lister.rules.quotas if data.config.rules.most_per else None
    exposure = part.mend(exposure, limits, prices, most_cost, quotas)
    files.write(index, part)
    return exposure


def _listed(data: RunInputs, index: int, files: _Files) -> Listed:
    part, served = files.read(index), files.served(data)
    return served.listed(index, data.run_id, served.part(index), part.pools.lists(part.chosen))
