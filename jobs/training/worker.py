"""One run from its pinned inputs to its model folder, in one process or in each of a group."""

import json
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import torch

from tailwise.jobs.lake import ids
from tailwise.jobs.lake.inputs import LakeShards, RunInputs, checkpoints_of
from tailwise.jobs.training.learning import hold_scores, learn, untrained
from tailwise.pipelines.storage import in_store, make_folder, remove_folder, write_whole
from tailwise.recmodels.compute import group
from tailwise.recmodels.compute.devices import out_of_memory, use_threads
from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.models.store import Stored, load_model, load_users, save_model
from tailwise.recmodels.sources.given import Given
from tailwise.recmodels.training.checkpoint import DamagedCheckpointError, checkpoint_files, load_checkpoint
from tailwise.recmodels.training.progress import Epoch, best_epoch, stored_curve
from tailwise.recmodels.training.sharding import shares_users, whole_user_table
from tailwise.recmodels.training.trainer import Trainer
from tailwise.recmodels.training.warm_start import carry_over


class Checkpoints(Protocol):
    def restore(self, trainer: Trainer) -> None:
        """Restore the latest checkpoint, if there is one."""

    def save(self, trainer: Trainer) -> None: ...


@dataclass(frozen=True)
class FolderCheckpoints:
    """A folder for each of the last two epochs. All workers of a group read what the first writes."""

    folder: Path
    _writing: list[Future[None]] = field(default_factory=list, init=False, compare=False)

    def restore(self, trainer: Trainer) -> None:
        """Restore the latest that is whole. Random draws follow from the epoch, so any leads to the same training."""
        for saved in reversed(self._saved()):
            try:
                return load_checkpoint(trainer, saved)
            except DamagedCheckpointError as error:
                logging.getLogger(__name__).warning("passing over a damaged checkpoint: %s", error)
        return None

    def save(self, trainer: Trainer, behind: bool = False) -> None:
        """With ``behind``, copy the state and leave the writing to a thread. The next call waits for that."""
        while self._writing:
            self._writing.pop().result()
        if group.rank() and not trainer.model.own_parameters:
            return
        if behind:
            thread = ThreadPoolExecutor(1)
            self._writing.append(thread.submit(self._write, len(trainer.curve), list(checkpoint_files(trainer))))
            thread.shutdown(wait=False)
        else:
            self._write(len(trainer.curve), checkpoint_files(trainer))

    def _write(self, epoch: int, files: Iterable[tuple[str, bytes]]) -> None:
        kept = [f"epoch-{epoch - back:06}" for back in (0, 1)]
        make_folder(self.folder / kept[0])
        for name, content in files:
            (self.folder / kept[0] / name).write_bytes(content)
        for folder in self._saved() if group.rank() == 0 else ():
            if folder.name not in kept:
                remove_folder(folder)

    def _saved(self) -> list[Path]:
        """List the checkpoints, oldest first. Those that Ray Train named, ``checkpoint_TIME``, sort before ours."""
        return sorted((file.parent for file in self.folder.glob("*/optimiser.safetensors")), key=lambda f: f.name)


def train_alone(run: RunInputs, threads: int, progress: Path) -> dict[str, Any]:
    """Train in one process. That spares the start of a worker group, which can take as long as a small training."""
    use_threads(threads)
    checkpoints = FolderCheckpoints(checkpoints_of(run, alone=True))
    try:
        return fit(run, torch.device(run.config.train.device), checkpoints, progress)
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        return {"error": "the training ran out of memory", "advice": "lower train.batch_size or model.width"}


def new_model(run: RunInputs, device: torch.device) -> RankingModel:
    model = untrained(run, shares_users(run.config.model, run.config.train, run.user_rows, run.shards))
    if (folder := run.start_folder) and run.config.model.learns:
        carry_over(load_model(folder), load_users(folder), model, run.known_items()["item_id"])
    return model.to(device)


def fit(run: RunInputs, device: torch.device, checkpoints: Checkpoints, progress: Path) -> dict[str, Any]:
    """Train a run and store its model. A loss that is not finite is returned as an ``error``: Ray would retry."""
    model, shards, first_stage = new_model(run, device), LakeShards(run), None
    users: Iterable[pa.Table] = _trained_users(shards) if model.settings.user_table_width else []
    further = None
    if run.config.model.takes_over:
        first_stage = load_model(folder := run.model_folder(ids.run_id(run.config.before_reranking(), run.dataset_id)))
        if isinstance(model.head, Given):
            users, further = [load_users(folder)], first_stage.further_ids
    elif isinstance(model.head, Given):
        scored, further = hold_scores(run, model.head)
        users = [scored]
    evaluated = stored_curve(run.lake.model(run.run_id)) if run.final else []
    if run.final and model.costs is not None:
        before = load_model(run.lake.model(run.run_id))
        assert before.model.costs is not None
        model.costs.inherit(before.model.costs, before.indices_of(run.known_items()["item_id"]))
    try:
        curve = learn(run, model, shards, partial(_run_epochs, checkpoints, progress), first_stage, evaluated)
    except NotFiniteError as error:
        return {"error": str(error)}
    user_rows = whole_user_table(model) if model.own_parameters else None
    if group.rank() == 0:
        item_ids = run.known_items()["item_id"].combine_chunks()
        _publish(run, Stored(model, best_epoch(curve).knob, item_ids, further), curve, users, user_rows)
    else:
        deque(user_rows or (), maxlen=0)
    best = best_epoch(curve)
    return {"epochs": len(curve), "best_epoch": best.epoch, "knob": best.knob, "validation": best.validation}


def _run_epochs(checkpoints: Checkpoints, progress: Path, trainer: Trainer) -> None:
    """Go on from the last checkpoint, if there is one, to the end."""
    checkpoints.restore(trainer)
    restored = len(trainer.curve)
    while not trainer.finished:
        trainer.run_epoch()
        if isinstance(checkpoints, FolderCheckpoints) and trainer.device.type == "cuda":
            checkpoints.save(trainer, behind=not trainer.finished)
        else:
            checkpoints.save(trainer)
        if group.rank() == 0:
            write_whole(progress, json.dumps([asdict(epoch) for epoch in trainer.curve[restored:]]).encode())


def _publish(
    run: RunInputs,
    stored: Stored,
    curve: list[Epoch],
    users: Iterable[pa.Table],
    user_rows: Iterable[torch.Tensor] | None,
) -> None:
    """Store the model. Its folder appears whole, by a rename, or in an object store with its ``model.json``."""
    about = {
        "run_id": run.run_id,
        "dataset_id": run.dataset_id,
        "config": run.config.portable(),
        "starts_from": run.starts_from,
        "curve": [asdict(epoch) for epoch in curve],
    }
    folder = run.folder
    unfinished = folder if in_store(folder) else folder.with_name(f".{folder.name}")
    for leftover in (unfinished, folder):
        remove_folder(leftover)
    save_model(unfinished, stored, users, about, user_rows)
    if unfinished != folder:
        unfinished.rename(folder)


def _trained_users(shards: LakeShards) -> Iterator[pa.Table]:
    for index in range(len(shards)):
        shard, user_ids = shards.with_ids(index)
        yield pa.table({"user_id": user_ids, "user_index": shard.users}).filter(shard.known_users >= 0)
