"""The simulate job: a log, reactions to items that were shown at random, and the truth behind both."""

import functools
import shutil
from pathlib import Path
from typing import TypedDict

import pyarrow.parquet as pq

from tailwise.jobs.config import Config
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.preparation.world import World, events_of, random_of
from tailwise.jobs.progress import Progress
from tailwise.pipelines.errors import InputError

_BYTES_PER_EVENT = 16


class SimulateResult(TypedDict):
    """Where a simulated log is, and its size."""

    log: str
    users: int
    items: int
    events: int


def simulate(config: Config, engines: Engines, terminal: Progress, folder: Path) -> SimulateResult:
    """Write Parquet under ``log/`` and ``truth/`` of a new or empty folder, which appears whole or not at all."""
    folder = folder.resolve()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, and simulate overwrites nothing")
    settings, partial = config.simulate, folder.with_name(f".{folder.name}.partial")
    with terminal.bar("simulate"):
        shutil.rmtree(partial, ignore_errors=True)
        events = _write_world(config, partial) if settings.kind == "world" else _write_shop(config, engines, partial)
        partial.replace(folder)
    return {"log": str(folder / "log"), "users": settings.users, "items": settings.items, "events": events}


def _write_shop(config: Config, engines: Engines, folder: Path) -> int:
    from tailwise.jobs.engines.spark import side_by_side
    from tailwise.pipelines.simulate import Shop

    spark = engines.spark_for(config.simulate.events * _BYTES_PER_EVENT)
    shop = Shop(spark, config.simulate, config.seed)
    parts = {
        "log/train": shop.log(),
        "log/validation": shop.shown_at_random(day=1),
        "log/test": shop.shown_at_random(day=2),
        "truth/users": shop.users(),
        "truth/items": shop.items(),
    }
    side_by_side(spark, *(functools.partial(rows.write.parquet, str(folder / name)) for name, rows in parts.items()))
    return config.simulate.events


def _write_world(config: Config, folder: Path) -> int:
    world = World(config.simulate, config.world, config.seed)
    shown = world.history()
    parts = {"log": events_of(shown), "impressions": shown.drop_columns("random"), "random": random_of(shown)}
    for name, rows in (parts | {"truth/items": world.items()}).items():
        (folder / name).mkdir(parents=True)
        pq.write_table(rows, folder / name / "rows.parquet")
    return len(parts["log"])
