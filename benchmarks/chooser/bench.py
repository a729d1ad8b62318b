"""What the parts of the benchmark share: lakes on one Spark session, and results that survive a restart."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.jobs.config import load_config
from tailwise.jobs.context import Context
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.lake import LakeStore, Record
from tailwise.jobs.progress import Progress


class KeptEngines(Engines):
    def stop_spark(self) -> None:
        """The next lake needs it too."""


@dataclass(frozen=True)
class Bench:
    data: Path
    work: Path
    engines: Engines
    settings: Sequence[str]
    """The user's, which win over a part's own."""

    def context(self, lake: str, *settings: str, preset: str | None = None) -> Context:
        config = load_config(preset, None, [*settings, *self.settings])
        return Context(config, LakeStore.at(self.work / "lakes" / lake), self.engines, Progress())

    def log(self, name: str, rows: pa.Table) -> str:
        """Write a log, unless it is there: a lake would take a newer file for a new delivery."""
        file = self.work / "logs" / f"{name}.parquet"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(rows, file.with_suffix(".part"))
            file.with_suffix(".part").replace(file)
        return str(file)

    def once(self, name: str, work: Callable[[], Record]) -> Record:
        file = self.work / "results" / f"{name}.json"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(work()))
        return dict(json.loads(file.read_text()))


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*cells: str) -> str:
    return f"\n{row(*cells)}\n{'|---' * len(cells)}|"
