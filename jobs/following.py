"""Learning curves as they grow: workers append each epoch to a file, and this side shows and tracks it."""

import json
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.jobs.tracking import tracking
from tailwise.jobs.workers.inputs import RunInputs


@contextmanager
def following(
    context: Context, runs: list[RunInputs], show: Callable[[RunInputs, Record], None]
) -> Iterator[dict[str, Path]]:
    """Gives each run's file, by its id."""
    stop = threading.Event()

    def follow() -> None:
        shown, stopped = dict.fromkeys(files, 0), False
        while not stopped:
            stopped = stop.wait(0.25)
            for run in runs:
                for line in files[run.run_id].read_text().split("\n")[shown[run.run_id] : -1]:
                    shown[run.run_id] += 1
                    show(run, epoch := json.loads(line))
                    track(run, epoch)

    with tempfile.TemporaryDirectory(prefix="tailwise-curves-") as folder, tracking(context) as track:
        files = {run.run_id: Path(folder) / run.run_id for run in runs}
        for file in files.values():
            file.touch()
        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield files
        finally:
            stop.set()
            thread.join()
