"""The train job: Ray Train runs the workers, and this side shows their progress and records the run."""

import json
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tailwise.jobs import ids, runs
from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.errors import JobError
from tailwise.jobs.lake import Record
from tailwise.jobs.terminal import Advance
from tailwise.jobs.workers.inputs import RunInputs
from tailwise.pipelines.errors import InputError

_WORKERS_PER_CORE = 2


def train(context: Context) -> Record:
    """Train the run that the config describes, resume it, or find it done."""
    config = context.config
    events_version = context.events_version()
    dataset_id = ids.dataset_id(config, events_version)
    run_id = ids.run_id(config, dataset_id)
    row = runs.find_run(context.lake, run_id)
    if row is None or row["status"] != "done":
        check_resources(config)
        reranks = config.model.parts.reranker != "none"
        finished = train(replace(context, config=config.before_reranking()))["model"] if reranks else None
        run = _pin(context, run_id, dataset_id, events_version)
        runs.record(run, "running")
        try:
            row = _fit(context, run, finished)
        except BaseException as failure:
            runs.record(run, "failed" if isinstance(failure, Exception) else "interrupted")
            raise
        runs.record(run, "done", row)
    outcome = {name: row[name] for name in runs.OUTCOME}
    return {"run_id": run_id, "dataset_id": dataset_id, "model": str(context.lake.model(run_id))} | outcome


def check_resources(config: Config) -> None:
    """Ray would wait for ever for workers that do not fit."""
    workers, cores = config.train.workers, config.ray.cpus or os.cpu_count() or 1
    if workers > _WORKERS_PER_CORE * cores:
        raise InputError(f"train.workers is {workers}, but {cores} cores take at most {_WORKERS_PER_CORE * cores}")
    if config.train.device == "cuda":
        import torch

        if workers > (gpus := torch.cuda.device_count()):
            raise InputError(f"train.device=cuda needs a GPU per worker: train.workers is {workers}, GPUs {gpus}")


def _pin(context: Context, run_id: str, dataset_id: str, events_version: int) -> RunInputs:
    results = {
        "item_popularity": context.result_of("popularity", dataset_id, {}),
        "propensities": context.result_of("propensities", dataset_id, ids.chosen(context.config, "propensity")),
        "sequences": context.result_of("shards", dataset_id, {}),
    }
    model = context.config.model
    if model.learns and model.sequential and results["sequences"]["longest_training_history"] < 2:
        raise InputError("no user has two training events, so there is no sequence to learn; try model.backbone=mf")
    versions = {table: result["version"] for table, result in results.items()}
    return runs.pinned(context, run_id, dataset_id, versions | {"events": events_version})


def _fit(context: Context, run: RunInputs, finished: str | None) -> Record:
    """``finished`` is the folder of the model that a re-ranker takes over."""
    settings, model = run.config.train, run.config.model
    with (
        context.terminal.bar(f"train {model.backbone}/{model.name}", settings.epochs) as advance,
        tempfile.TemporaryDirectory(prefix="tailwise-train-") as scratch,
        _following(Path(scratch) / "progress.jsonl", advance) as progress,
    ):
        context.engines.start_ray()
        import ray
        from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        from tailwise.jobs.engines.torch_group import OneMachineTorchConfig
        from tailwise.jobs.workers.training import train_worker

        gpu = settings.device == "cuda"
        share = ray.cluster_resources()["CPU"] / settings.workers
        threads = max(1, int(share))
        trainer = TorchTrainer(
            train_worker,  # type: ignore[arg-type]
            train_loop_config={"run": run, "threads": threads, "progress": str(progress), "finished": finished},
            torch_config=OneMachineTorchConfig(backend="nccl" if gpu else "gloo", folder=scratch),
            scaling_config=ScalingConfig(
                num_workers=settings.workers, use_gpu=gpu, resources_per_worker={"CPU": int(share)}
            ),
            run_config=RunConfig(
                name=run.run_id,  # Ray resumes whatever it finds under this name
                storage_path=str(run.lake.checkpoints),
                checkpoint_config=CheckpointConfig(num_to_keep=2),
                failure_config=FailureConfig(max_failures=2, controller_failure_limit=2),  # type: ignore[call-arg]
            ),
        )
        outcome: Record = trainer.fit().return_value  # type: ignore[attr-defined]
    if "error" in outcome:
        raise JobError(f"{outcome['error']}, so no model was stored; try a lower train.learning_rate")
    return outcome


@contextmanager
def _following(progress: Path, advance: Advance) -> Iterator[Path]:
    """Show each epoch that the leading worker appends to a file."""
    progress.touch()
    stop = threading.Event()

    def follow() -> None:
        shown, stopped = 0, False
        while not stopped:
            stopped = stop.wait(0.25)
            for line in progress.read_text().split("\n")[shown:-1]:
                epoch, shown = json.loads(line), shown + 1
                figure = "none" if epoch["validation"] is None else f"{epoch['validation']:.4f}"
                advance(epoch["epoch"], f"epoch {epoch['epoch']}, loss {epoch['loss']:.4f}, validation {figure}")

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield progress
    finally:
        stop.set()
        thread.join()
