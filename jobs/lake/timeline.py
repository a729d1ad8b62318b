"""Which exploring lists were live when, so that an impression that comes late is joined to those that it showed."""

import time
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple, TypedDict
from urllib.parse import unquote

from deltalake.exceptions import DeltaError

from tailwise.jobs.lake import LakeStore, Step
from tailwise.jobs.lake.list_settings import WRITING, written_settings
from tailwise.jobs.lake.releases import all_live, challenger_of, newest, releases


class _Arm(TypedDict):
    """A run whose lists explored, with the users who got them."""

    run_id: str
    written: float
    """When its rows were."""
    explore: float
    test: int
    shares: list[float]


class LiveLists(NamedTuple):
    """A run's rows in a version of ``recommendations``, which were live for some users during some time."""

    run_id: str
    version: int
    explore: float
    start: float | None
    end: float | None
    """In Unix seconds. With neither, these are live now, and stand for any impression whose time tells nothing."""
    test: int
    low: float
    high: float
    """The range of the users' places under that test."""


def record_live(lake: LakeStore) -> None:
    """Note which lists are live from now on, if that is news and any have explored."""
    lists, earlier = all_live(lake), list(lake.steps("live").values())
    if not earlier and not any(own.config.recommend.explore for own in lists):
        return
    steps, challenger = lake.steps("recommend"), challenger_of(releases(lake))
    test, share = (challenger["test"], challenger["share"]) if challenger else (0, 0.0)
    arms, written = list[_Arm](), _written(lake)
    for live, shares in zip(lists, ([share, 1.0], [0.0, share]), strict=False):
        if (own := written_settings(lake, live.run_id)) is None or WRITING in steps[live.run_id].settings:
            return
        if explore := own.config.recommend.explore:
            arms.append(_Arm(run_id=own.run_id, written=written[own.run_id], explore=explore, test=test, shares=shares))
    if arms != (earlier[-1].result["arms"] if earlier else []):
        since = time.time() if earlier or challenger else _live_since(lake, arms[0])
        found = {"arms": arms, "since": since, "version": lake.version("recommendations")}
        lake.finish("live", str(len(earlier)), Step({}, found))


def stretches(lake: LakeStore, after: float) -> list[LiveLists]:
    """List each arm of each stretch of time that ends ``after`` one, and those that are live now once more.

    Lists that were written again are read from an old version, until `clean` has removed that.
    """
    results, written = [step.result for step in lake.steps("live").values()], _written(lake)
    times = pairwise([*(each["since"] for each in results), None])
    found: list[LiveLists] = []
    for own, (start, end) in [*zip(results, times, strict=True), *((each, (None, None)) for each in results[-1:])]:
        for arm in own["arms"] if end is None or end > after else ():
            stands = written.get(arm["run_id"]) == arm["written"]
            if stands or _is_kept(lake, own["version"], arm["run_id"]):
                version = lake.table("recommendations").version() if stands else own["version"]
                low, high = arm["shares"]
                found.append(LiveLists(arm["run_id"], version, arm["explore"], start, end, arm["test"], low, high))
    return found


def first_listed(lake: LakeStore) -> float:
    """Give the Unix time before which the lake had no lists, as far as it still knows."""
    times = [*_written(lake).values(), *(row["decided_at"].timestamp() for row in releases(lake))]
    return min([*times, *(float(step.result["since"]) for step in lake.steps("live").values())], default=time.time())


def _written(lake: LakeStore) -> dict[str, float]:
    return {row["key"]: row["finished_at"].timestamp() for row in lake.step_rows(job="recommend")}


def _is_kept(lake: LakeStore, version: int, run_id: str) -> bool:
    with suppress(DeltaError):
        files = lake.table("recommendations", version).get_add_actions()["path"].to_pylist()
        return all((lake.root / "recommendations" / unquote(file)).exists() for file in files if run_id in file)
    return False


def _live_since(lake: LakeStore, arm: _Arm) -> float:
    """The lists may be from before any of this was recorded."""
    current = newest(releases(lake), "current")
    return max(arm["written"], current["decided_at"].timestamp() if current else 0)
