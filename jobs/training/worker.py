"""One run from its pinned inputs to its model folder, in one process or in each of a group."""

import json
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import cast

import pyarrow as pa
import torch

from tailwise.jobs.lake import ids
from tailwise.jobs.lake.inputs import LakeShards, RunInputs, checkpoints_of
from tailwise.jobs.training.learning import Fitted, Learning, fits_of, untrained
from tailwise.jobs.training.progress import Failed, Trained
from tailwise.pipelines.storage import in_store, make_folder, remove_folder, write_whole
from tailwise.recmodels.compute import group
from tailwise.recmodels.compute.devices import out_of_memory, release_memory, use_threads
from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.fitting.account import stored_account
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.models.store import load_model, load_users, save_model
from tailwise.recmodels.sources.given import Given
from tailwise.recmodels.training.checkpoint import DamagedCheckpointError, checkpoint_files, load_checkpoint
from tailwise.recmodels.training.progress import best_epoch, stored_curve
from tailwise.recmodels.training.sharding import shares_users, whole_user_table
from tailwise.recmodels.training.trainer import Trainer
from tailwise.recmodels.training.warm_start import carry_over


@dataclass(frozen=True)
class FolderCheckpoints:
    """Keeps the checkpoints of the last two epochs. All workers of a group read what the first writes."""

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


def train_alone(run: RunInputs, threads: int, progress: Path) -> Trained | Failed:
    """Train in one process. That spares the start of a worker group, which can take as long as a small training."""
    use_threads(threads)
    try:
        return fit(run, torch.device(run.config.train.device), progress, alone=True)
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        return Failed("the training ran out of memory", "lower train.batch_size or model.width")


def new_model(run: RunInputs, device: torch.device) -> RankingModel:
    """Make the model that a training starts from: new, or with the weights of a warm start."""
    model = untrained(run, shares_users(run.config.model, run.config.train, run.user_rows, run.shards))
    if (folder := run.start_folder) and run.config.model.learns:
        carry_over(load_model(folder), load_users(folder), model, run.known_items()["item_id"])
    return model.to(device)


def fit(run: RunInputs, device: torch.device, progress: Path, alone: bool) -> Trained | Failed:
    """Train a run, alone or as one of a group, and store its model.

    The folder appears whole, by a rename. In an object store, a fit is whole once it has its ``model.json``.
    """
    folder, curves = run.folder, []
    unfinished = folder if in_store(folder) else folder.with_name(f".{folder.name}")
    learning = Learning(run.config, stored_curve(run.lake.model(run.run_id)) if run.final else [])
    for data in cast(list[RunInputs], fits_of(run)):
        model, shards = new_model(data, device), LakeShards(data)
        if data.final and model.costs is not None:
            before = load_model(run.lake.model(run.run_id))
            assert before.model.costs is not None
            model.costs.inherit(before.model.costs, before.indices_of(data.known_items()["item_id"]))
        checkpoints = FolderCheckpoints(checkpoints_of(data, alone))
        run_epochs = partial(_run_epochs, checkpoints, progress / run.run_id if data is run else None)
        try:
            fitted = learning.fit(data, model, shards, run_epochs, _first_stage(data, model), _topped_up(data))
        except NotFiniteError as error:
            return Failed(str(error))
        user_rows = whole_user_table(model) if model.own_parameters else None
        if group.rank() == 0:
            for leftover in (unfinished, folder) if data is run else ():
                remove_folder(leftover)
            _store(unfinished if data is run else unfinished / data.stage, data, fitted, shards, user_rows)
        else:
            deque(user_rows or (), maxlen=0)
        curves.append(fitted.curve)
        items = len(model.counts)
        del model, fitted, shards, user_rows
        release_memory(items)
    if group.rank() == 0 and unfinished != folder:
        unfinished.rename(folder)
    best = best_epoch(curves[0])
    return Trained(len(curves[0]), best.epoch, best.knob, best.validation)


def _first_stage(run: RunInputs, model: RankingModel) -> Fitted | None:
    """Load the finished model that this one takes over, if it does."""
    if not run.config.model.takes_over:
        return None
    folder = run.model_folder(ids.run_id(run.config.before_reranking(), run.dataset_id))
    scored = load_users(folder) if isinstance(model.head, Given) else None
    return Fitted(replace(load_model(folder), users=scored), stored_curve(folder), stored_account(folder))


def _topped_up(run: RunInputs) -> Fitted | None:
    """Load the same fit of the earlier run that a two-stage model tops up, if it does and that has one."""
    if not (run.starts_from and run.config.model.ranks_candidates):
        return None
    folder = run.model_folder(run.starts_from)
    if not (folder / "model.json").exists():
        return None
    return Fitted(load_model(folder), stored_curve(folder), stored_account(folder))


def _run_epochs(checkpoints: FolderCheckpoints, progress: Path | None, trainer: Trainer) -> None:
    """Go on from the last checkpoint, if there is one, to the end."""
    checkpoints.restore(trainer)
    restored = len(trainer.curve)
    while not trainer.finished:
        trainer.run_epoch()
        checkpoints.save(trainer, behind=trainer.device.type == "cuda" and not trainer.finished)
        if progress and group.rank() == 0:
            new = [(epoch.epoch, asdict(epoch)) for epoch in trainer.curve[restored:]]
            write_whole(progress, json.dumps(new).encode())


def _store(
    folder: Path, run: RunInputs, fitted: Fitted, shards: LakeShards, user_rows: Iterable[torch.Tensor] | None
) -> None:
    about = {
        "run_id": run.run_id,
        "dataset_id": run.dataset_id,
        "config": run.config.portable(),
        "starts_from": run.starts_from,
        "curve": [asdict(epoch) for epoch in fitted.curve],
    } | ({"account": fitted.account} if fitted.account else {})
    stored, users = fitted.stored, _trained_users(shards) if run.config.model.user_table_width else iter(())
    save_model(folder, stored, users if stored.users is None else [stored.users], about, user_rows)


def _trained_users(shards: LakeShards) -> Iterator[pa.Table]:
    for index in range(len(shards)):
        shard, user_ids = shards.with_ids(index)
        yield pa.table({"user_id": user_ids, "user_index": shard.users}).filter(shard.known_users >= 0)
