"""What a worker reports: its progress, through a file of the lake, and how its training ended."""

import json
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailwise.jobs.lake import LakeStore
from tailwise.pipelines.storage import in_store, read_whole, remove_folder


@dataclass(frozen=True)
class Trained:
    """A training that stored its model, and what validation chose. The fields are columns of the table ``runs``."""

    epochs: int
    best_epoch: int
    knob: float
    validation: float | None


@dataclass(frozen=True)
class Failed:
    """A training that stored no model. A worker returns this, as Ray would answer an exception by trying again."""

    error: str
    advice: str = "try a lower train.learning_rate"


@contextmanager
def following(lake: LakeStore, run_ids: Iterable[str], show: Callable[[str, int, Any], None]) -> Iterator[Path]:
    """Give a folder in which each run's id may name a JSON list of pairs, each a rising number and an entry.

    ``show`` takes each run's id, number and entry once. The files are read every so often, and once more at the end.
    """
    folder, stop = lake.scratch / f"curves-{uuid.uuid4().hex}", threading.Event()
    shown = dict.fromkeys(run_ids, 0)

    def follow() -> None:
        stopped = False
        while not stopped:
            stopped = stop.wait(2 if in_store(folder) else 0.25)
            for run_id in shown:
                with suppress(OSError):  # before the first entry, there is no file
                    for number, entry in json.loads(read_whole(folder / run_id)):
                        if number > shown[run_id]:
                            shown[run_id] = number
                            show(run_id, number, entry)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield folder
    finally:
        stop.set()
        thread.join()
        remove_folder(folder)
