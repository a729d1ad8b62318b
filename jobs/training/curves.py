"""Learning curves as they grow: a worker keeps its new epochs in a file of the lake, and this side shows them."""

import json
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tailwise.jobs.context import Context
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.training.tracking import tracking
from tailwise.pipelines.storage import in_store, read_whole, remove_folder
from tailwise.recmodels.training.progress import Epoch


@contextmanager
def following(context: Context, runs: list[RunInputs], show: Callable[[Epoch], None]) -> Iterator[dict[str, Path]]:
    """Show and track the runs' epochs as they end. Gives each run's file, by its id."""
    folder = context.lake.scratch / f"curves-{uuid.uuid4().hex}"
    files = {run.run_id: folder / run.run_id for run in runs}
    shown = dict.fromkeys(files, 0)

    def look() -> None:
        for run in runs:
            with suppress(OSError):  # before the first epoch, there is no file
                for epoch in (Epoch(**each) for each in json.loads(read_whole(files[run.run_id]))):
                    if epoch.epoch > shown[run.run_id]:
                        shown[run.run_id] = epoch.epoch
                        show(epoch)
                        if not run.final:  # whose epochs would overwrite the run's own
                            track(run, epoch)

    try:
        with tracking(context) as track, watching(folder, look):
            yield files
    finally:
        remove_folder(folder)


@contextmanager
def watching(place: Path, look: Callable[[], None]) -> Iterator[None]:
    """Call ``look`` every so often, and once more at the end. What it reads at ``place`` need not be there yet."""
    stop = threading.Event()

    def follow() -> None:
        stopped = False
        while not stopped:
            stopped = stop.wait(2 if in_store(place) else 0.25)
            with suppress(OSError):
                look()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
