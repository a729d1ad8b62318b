"""The train job: Ray Train runs the workers, and this side shows their progress and records the run."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from tailwise.jobs import ids, runs
from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.dataset import check_trainable
from tailwise.jobs.engines.interrupts import keeping_ctrl_c
from tailwise.jobs.engines.ray import ray_address
from tailwise.jobs.errors import JobError
from tailwise.jobs.following import following
from tailwise.jobs.lake import Record
from tailwise.jobs.warm_start import start_of
from tailwise.jobs.workers.inputs import RunInputs
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.places import remove_folder

_WORKERS_PER_CORE = 2


def train(context: Context) -> Record:
    """Train the run that the config describes, resume it, or find it done."""
    config, dataset_id = context.config, context.dataset_id()
    run_id = ids.run_id(config, dataset_id)
    row = runs.find_run(context.lake, run_id)
    if row is None or row["status"] != "done":
        check_resources(config)
        if config.model.takes_over:
            train(replace(context, config=config.before_reranking()))
        run = pin(context)
        with recorded({run_id: run}):
            row = _fit(context, run)
            finish(run, row)
    outcome = {name: row[name] for name in runs.OUTCOME}
    outcome["starts_from"] = runs.starts(context.lake).get(run_id)
    return {"run_id": run_id, "dataset_id": dataset_id, "model": str(context.lake.model(run_id))} | outcome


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
    """The inputs of the config's run, at the versions that the earlier jobs wrote."""
    events_version, dataset_id = context.events_version(), context.dataset_id()
    run_id = ids.run_id(context.config, dataset_id)
    results = {
        "item_popularity": context.result_of("popularity", dataset_id, {}),
        "propensities": context.result_of("propensities", dataset_id, ids.propensity_settings(context.config)),
        "sequences": context.result_of("shards", dataset_id, {}),
    }
    model = context.config.model
    if model.learns and model.sequential and results["sequences"]["longest_training_history"] < 2:
        raise InputError("no user has two training events, so there is no sequence to learn; try model.backbone=mf")
    versions = {table: result["version"] for table, result in results.items()}
    run = runs.pinned(context, run_id, dataset_id, versions | {"events": events_version})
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
    if "error" in outcome:
        name = run.config.model.name
        raise JobError(f"{outcome['error']}, so no model of {name} was stored; try a lower train.learning_rate")
    runs.record(run, "done", outcome)
    for name in (run.run_id, f"{run.run_id}-alone"):
        remove_folder(run.lake.checkpoints / name)


def _fit(context: Context, run: RunInputs) -> Record:
    settings, model = run.config.train, run.config.model

    def show(_: RunInputs, epoch: Record) -> None:
        figure = "none" if epoch["validation"] is None else f"{epoch['validation']:.4f}"
        advance(epoch["epoch"], f"epoch {epoch['epoch']}, loss {epoch['loss']:.4f}, validation {figure}")

    with (
        context.terminal.bar(f"train {model.backbone}/{model.name}", settings.epochs) as advance,
        tempfile.TemporaryDirectory(prefix="tailwise-train-") as scratch,
        following(context, [run], show) as progress,
    ):
        context.engines.start_ray()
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
            train_loop_config={"run": run, "threads": max(1, cores), "progress": progress[run.run_id]},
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
