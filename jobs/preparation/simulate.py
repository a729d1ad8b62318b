"""The simulate job: a log with randomly shown validation and test sets, and the truth behind them."""

import functools
import shutil
from pathlib import Path
from typing import TypedDict

from tailwise.jobs.config import Config
from tailwise.jobs.engines.pool import Engines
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
    settings = config.simulate
    partial = folder.with_name(f".{folder.name}.partial")
    with terminal.bar("simulate"):
        from tailwise.jobs.engines.spark import side_by_side
        from tailwise.pipelines.simulate import Shop

        spark = engines.spark(settings.events * _BYTES_PER_EVENT)
        shop = Shop(spark, settings, config.seed)
        parts = {
            "log/train": shop.log(),
            "log/validation": shop.shown_at_random(day=1),
            "log/test": shop.shown_at_random(day=2),
            "truth/users": shop.users(),
            "truth/items": shop.items(),
        }
        shutil.rmtree(partial, ignore_errors=True)
        writes = (functools.partial(rows.write.parquet, str(partial / name)) for name, rows in parts.items())
        side_by_side(spark, *writes)
        partial.replace(folder)
    return {"log": str(folder / "log"), "users": settings.users, "items": settings.items, "events": settings.events}
