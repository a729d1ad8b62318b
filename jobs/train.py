"""The train job: Ray runs the workers, and this side shows their progress and records the run."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailwise.jobs import ids, runs
from tailwise.jobs.auto import choose
from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.dataset import check_trainable
from tailwise.jobs.engines.interrupts import keeping_ctrl_c
from tailwise.jobs.engines.ray import ray_address
from tailwise.jobs.errors import JobError
from tailwise.jobs.following import following
from tailwise.jobs.lake import Record
from tailwise.jobs.preconditions import check_measurable, check_memory, check_model
from tailwise.jobs.warm_start import start_of
from tailwise.jobs.workers.inputs import RunInputs, checkpoints_of
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.places import remove_folder
from tailwise.recmodels.training.progress import stored_curve

_WORKERS_PER_CORE = 2


def train(context: Context, final: bool = True) -> Record:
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
            row = _fit(context, run)
            finish(run, row)
    outcome = {name: row[name] for name in runs.OUTCOME}
    outcome["starts_from"] = runs.starts(context.lake).get(run_id)
    outcome["gate_correlation"] = stored_curve(context.lake.model(run_id))[row["best_epoch"] - 1].gate_correlation
    outcome["final_fit"] = final and final_fit(context, run_id).final
    return {"run_id": run_id, "dataset_id": dataset_id, "model": str(context.lake.model(run_id))} | outcome


def final_fit(context: Context, run_id: str) -> RunInputs:
    """The inputs to serve a run from. Under the time split it is first fitted to all events, unless that is done."""
    run = runs.trained(context, run_id)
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
        check_memory(context, fitted)
        _conclude(fitted, _fit(context, fitted))
    return run


def check_resources(config: Config) -> None:
    """Ray would wait for ever for workers that do not fit. A cluster is checked once it has been joined."""
    check_trainable(config)
    if ray_address(config.ray):
        return
    workers, cores = config.train.workers, config.ray.cpus or os.cpu_count() or 1
    if workers > _WORKERS_PER_CORE * cores:
        raise InputError(f"train.workers is {workers}, but {cores} cores take at most {_WORKERS_PER_CORE * cores}")
    if config.train.device == "cuda":
        import torch

        if workers > (gpus := torch.cuda.device_count()):
            raise InputError(f"train.device=cuda needs a GPU per worker: train.workers is {workers}, GPUs {gpus}")


def pin(context: Context) -> RunInputs:
    """The inputs of the config's run. One that could not be trained or measured is refused."""
    run = runs.latest_inputs(context)
    check_model(context, run)
    check_memory(context, run)
    if not run.config.model.takes_over:
        check_measurable(context, run)
    return replace(run, starts_from=start_of(context, run))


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
    """Leaves the import of torch to the worker."""
    from tailwise.jobs.workers.training import train_alone

    return train_alone(*arguments)


def _conclude(run: RunInputs, outcome: Record, record: Callable[[], None] = lambda: None) -> None:
    """Raise the training's error, or else record it and remove its checkpoints."""
    model = run.config.model
    if "error" in outcome:
        advice = "; try a lower train.learning_rate" if model.learns else ""
        raise JobError(f"{outcome['error']}, so no model of {model.name} was stored{advice}")
    record()
    for alone in (False, True):
        remove_folder(checkpoints_of(run, alone))


def _fit(context: Context, run: RunInputs) -> Record:
    """One process on a CPU is a plain Ray task, which spares the start of a worker group."""
    settings, model = run.config.train, run.config.model

    def show(_: RunInputs, epoch: Record) -> None:
        figure = "" if epoch["validation"] is None else f", validation {epoch['validation']:.4f}"
        advance(epoch["epoch"], f"epoch {epoch['epoch']}, loss {epoch['loss']:.4f}{figure}")

    title = f"{'final fit' if run.final else 'train'} {model.title}"
    with (
        context.terminal.bar(title, settings.epochs if model.learns and not run.final else None) as advance,
        following(context, [run], show) as progress,
    ):
        context.engines.start_ray()
        if model.learns and (settings.workers > 1 or settings.device == "cuda"):
            return _fit_in_group(run, progress[run.run_id])
        import ray

        from tailwise.jobs.engines.tasks import submit

        outcome: Record = ray.get(submit(train_in_task, run, 1, progress[run.run_id]))
    return outcome


def _fit_in_group(run: RunInputs, progress: Path) -> Record:
    settings = run.config.train
    with tempfile.TemporaryDirectory(prefix="tailwise-train-") as scratch:
        from ray.train import FailureConfig, RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        from tailwise.jobs.engines.capacity import check_cluster, cores_each, nodes
        from tailwise.jobs.engines.torch_group import ClusterTorchConfig, OneMachineTorchConfig
        from tailwise.jobs.workers.ray_train import train_worker

        gpu = settings.device == "cuda"
        backend = "nccl" if gpu else "gloo"
        group: ClusterTorchConfig | OneMachineTorchConfig = OneMachineTorchConfig(backend=backend, folder=scratch)
        if ray_address(run.config.ray):
            check_cluster(settings.workers, gpu)
            group = ClusterTorchConfig(backend=backend)
        cores = cores_each(settings.workers, gpu, nodes())
        trainer = TorchTrainer(
            train_worker,  # type: ignore[arg-type]
            train_loop_config={"run": run, "threads": max(1, cores), "progress": progress},
            torch_config=group,
            scaling_config=ScalingConfig(
                num_workers=settings.workers, use_gpu=gpu, resources_per_worker={"CPU": cores}
            ),
            run_config=RunConfig(
                name=run.run_id,
                storage_path=scratch,  # only for Ray's own notes: checkpoints go to the lake
                failure_config=FailureConfig(max_failures=2, controller_failure_limit=2),  # type: ignore[call-arg]
            ),
        )
        with keeping_ctrl_c():  # Ray Train's handler swallows Ctrl-C once the training is over
            outcome: Record = trainer.fit().return_value  # type: ignore[attr-defined]
    return outcome
