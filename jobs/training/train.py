"""The train job: an executor runs the workers, and this side shows their progress and records the run."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.engines.ray import has_cluster
from tailwise.jobs.errors import JobError
from tailwise.jobs.lake import Record, ids, runs
from tailwise.jobs.lake.deliveries import EVENTS
from tailwise.jobs.lake.inputs import RunInputs, checkpoints_of
from tailwise.jobs.preparation.dataset import check_trainable
from tailwise.jobs.training import lookup
from tailwise.jobs.training.auto import choose
from tailwise.jobs.training.curves import following
from tailwise.jobs.training.preconditions import (
    check_features,
    check_measurable,
    check_memory,
    check_model,
    check_traffic,
)
from tailwise.jobs.training.warm_start import start_of
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import remove_folder
from tailwise.recmodels.training.progress import Epoch, epoch_words, stored_curve

_WORKERS_PER_CORE = 2


class TrainResult(TypedDict):
    """A finished run, and what validation chose for it."""

    run_id: str
    dataset_id: str
    model: str
    """The model's folder."""
    epochs: int
    best_epoch: int
    knob: float
    validation: float | None
    starts_from: str | None
    gate_correlation: float | None
    final_fit: bool
    by_likes: bool
    """Whether ``validation`` is the smoothed like rate under random traffic."""


def train(context: Context, final: bool = True) -> TrainResult:
    """Train the run that the config describes, resume it, or find it done. Without ``final``, skip its final fit."""
    check_trainable(context.config)
    context, _ = choose(context) if final else (context, None)
    config, dataset_id = context.config, context.dataset_id()
    run_id = ids.run_id(config, dataset_id)
    row = runs.find_run(context.lake, run_id)
    if row is None or row["status"] != "done":
        check_resources(config)
        if config.model.takes_over:
            train(replace(context, config=config.before_reranking()), final=False)
        run = pin(context)
        with recorded({run_id: run}):
            finish(run, _fit(context, run))
        row = runs.finished_run(context.lake, run_id, run_id)
    folder = context.lake.model(run_id)
    chosen = stored_curve(folder)[row["best_epoch"] - 1]
    return TrainResult(
        run_id=run_id,
        dataset_id=dataset_id,
        model=str(folder),
        epochs=row["epochs"],
        best_epoch=row["best_epoch"],
        knob=row["knob"],
        validation=row["validation"],
        starts_from=runs.starts(context.lake).get(run_id),
        gate_correlation=chosen.gate_correlation,
        final_fit=final and final_fit(context, run_id).final,
        by_likes=chosen.by_likes,
    )


def final_fit(context: Context, run_id: str) -> RunInputs:
    """Give the inputs to serve a run from. Under the time split, first fit it to all events, unless that is done."""
    run = lookup.trained(context, run_id)
    dataset = context.result_of("popularity", run.dataset_id, {})
    refit, done = run.config.train.refit, (replace(run, final=True).folder / "model.json").exists()
    wanted = refit is None and dataset["split"] == "time" and dataset["train"] < dataset["events"]
    run = replace(run, final=wanted or (done and refit is not False))
    if wanted and not done:
        if (first := runs.first_stage(context.lake, run_id)["run_id"]) != run_id:
            final_fit(context, first)
        own = context.config.updated(runs.config_of(runs.finished_run(context.lake, run_id, run_id)).portable())
        start = runs.starts(context.lake).get(run_id)
        fitted = replace(run, config=own, starts_from=start if start and context.lake.model(start).exists() else None)
        check_resources(own)
        _check_memory(context, fitted)
        _conclude(fitted, _fit(context, fitted))
    return run


def check_resources(config: Config) -> None:
    """Refuse more workers than this machine takes. A cluster is checked once it has been joined."""
    check_trainable(config)
    if has_cluster(config.ray):
        return
    workers, cores = config.train.workers, config.ray.cpus or os.cpu_count() or 1
    if workers > _WORKERS_PER_CORE * cores:
        raise InputError(f"train.workers is {workers}, but {cores} cores take at most {_WORKERS_PER_CORE * cores}")
    if config.train.device == "cuda":
        import torch

        if workers > (gpus := torch.cuda.device_count()):
            raise InputError(f"train.device=cuda needs a GPU per worker: train.workers is {workers}, GPUs {gpus}")


def pin(context: Context) -> RunInputs:
    """Pin the inputs of the config's run, and refuse one that could not be trained or measured."""
    run = lookup.latest_inputs(context)
    shards = context.result_of("shards", run.dataset_id, {})
    check_model(run.config.model, shards["longest_training_history"], EVENTS.timed(context.lake))
    check_traffic(run.config, shards)
    check_features(run)
    _check_memory(context, run)
    if not run.config.model.takes_over:
        check_measurable(run, context.result_of("popularity", run.dataset_id, {}))
    return replace(run, starts_from=start_of(context, run))


def _check_memory(context: Context, run: RunInputs) -> None:
    if run.config.model.dense:
        check_memory(run, context.engines.executor(run).most_memory())


@contextmanager
def recorded(unfinished: dict[str, RunInputs]) -> Iterator[None]:
    """Mark runs as running, and after a failure, those that are still in the dict as failed or interrupted."""
    try:
        for run in unfinished.values():
            runs.record(run, "running")
        yield
    except BaseException as failure:
        for run in unfinished.values():
            with suppress(Exception):  # on a full disk, say, this fails too, and would hide the cause
                runs.record(run, "failed" if isinstance(failure, Exception) else "interrupted")
        raise


def finish(run: RunInputs, outcome: Record) -> None:
    _conclude(run, outcome, lambda: runs.record(run, "done", outcome))


def train_in_task(*arguments: Any) -> Record:
    """Train in one process, and leave the import of torch to the worker."""
    from tailwise.jobs.training.worker import train_alone

    return train_alone(*arguments)


def _conclude(run: RunInputs, outcome: Record, record: Callable[[], None] = lambda: None) -> None:
    """Raise the training's error, or else record it and remove its checkpoints."""
    model = run.config.model
    if "error" in outcome:
        advice = f"; {outcome.get('advice', 'try a lower train.learning_rate')}" if model.learns else ""
        raise JobError(f"{outcome['error']}, so no model of {model.name} was stored{advice}")
    record()
    for alone in (False, True):
        remove_folder(checkpoints_of(run, alone))


def _fit(context: Context, run: RunInputs) -> Record:
    settings, model = run.config.train, run.config.model

    def show(_: RunInputs, epoch: Record) -> None:
        advance(epoch["epoch"], epoch_words(Epoch(**epoch)))

    title = f"{'final fit' if run.final else 'train'} {model.title}"
    with (
        context.terminal.bar(title, settings.epochs if model.learns and not run.final else None) as advance,
        following(context, [run], show) as progress,
    ):
        if model.learns and (settings.workers > 1 or settings.device == "cuda"):
            return train_in_group(context, [run], progress)[0]
        return context.engines.executor(run).call(train_in_task, run, progress[run.run_id])


def train_in_group(context: Context, inputs: list[RunInputs], progress: dict[str, Path]) -> list[Record]:
    """Train runs that have the same workers, one after another, through Ray Train."""
    executor = context.engines.on_ray()
    from tailwise.jobs.training.group_worker import train_in_turn

    return executor.in_group(train_in_turn, inputs[0], runs=[(run, progress[run.run_id]) for run in inputs])
