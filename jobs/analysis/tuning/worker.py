"""One trial of a search. Its curve is kept in the lake, so that a resumed search replays it at no cost."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict

import torch
from filelock import FileLock

from tailwise.jobs.analysis.tuning.space import TrialReport
from tailwise.jobs.lake.inputs import LakeShards, RunInputs
from tailwise.jobs.training.learning import Learning
from tailwise.jobs.training.worker import FolderCheckpoints, new_model
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import in_store, write_whole
from tailwise.recmodels.compute.devices import use_threads
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.training.progress import Epoch, best_epoch, finished
from tailwise.recmodels.training.trainer import Trainer


def reports(run: RunInputs, threads: int) -> Iterator[TrialReport]:
    """Report on each epoch: first those that were run before, then new ones for as long as they are asked for."""
    settings, file = run.config.train, run.lake.tuning / "curves" / f"{run.run_id}.json"
    curve = [Epoch(**epoch) for epoch in json.loads(file.read_text())] if file.exists() else []
    for epochs in range(1, len(curve) + 1):
        yield _report(curve[:epochs], fresh=False)
    if finished(curve, settings) or (curve and not run.config.model.learns):
        return

    use_threads(threads)
    model = new_model(run, torch.device(settings.device))
    if not model.settings.learns:
        curve = [Learning(run.config).solve(run, model, LakeShards(run))[0]]
        write_whole(file, json.dumps([asdict(epoch) for epoch in curve]).encode())
        yield _report(curve, fresh=True)
        return
    trainer = Trainer(model, LakeShards(run), run.protocol(Part.VALIDATION), settings, run.config.seed)
    checkpoints = FolderCheckpoints(run.lake.tuning / "checkpoints" / run.run_id)
    # Two trials can have one point. In an object store both then write the same, and each write is whole.
    with nullcontext() if in_store(file) else FileLock(file.with_suffix(".lock")):
        checkpoints.restore(trainer)
        for epochs in range(len(curve) + 1, settings.epochs + 1):
            while len(trainer.curve) < epochs and not trainer.finished:
                trainer.run_epoch()
                checkpoints.save(trainer)
            if len(trainer.curve) < epochs:
                return
            write_whole(file, json.dumps([asdict(epoch) for epoch in trainer.curve]).encode())
            yield _report(trainer.curve[:epochs], fresh=True)


def _report(curve: list[Epoch], fresh: bool) -> TrialReport:
    """Report a learning curve so far."""
    best = best_epoch(curve)
    if best.validation is None:
        raise InputError("no user has both a history and a new validation item")
    return TrialReport(
        epoch=len(curve), best=best.validation, latest=asdict(curve[-1]), chosen=asdict(best), fresh=fresh
    )
