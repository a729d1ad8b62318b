"""Handing a lake's runs to workers, while this side shows their progress and records how they end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

from tailwise.jobs.context import Context
from tailwise.jobs.errors import JobError, first_line
from tailwise.jobs.lake.inputs import RunInputs, checkpoints_of
from tailwise.jobs.lake.runs import record
from tailwise.jobs.training.progress import Failed, Trained, following
from tailwise.jobs.training.tracking import tracking
from tailwise.pipelines.storage import remove_folder
from tailwise.recmodels.training.progress import Epoch, epoch_words


def fit_one(context: Context, run: RunInputs) -> None:
    """Fit a run or its final fit, and show each epoch."""
    settings, model = run.config.train, run.config.model
    title = f"{'final fit' if run.final else 'train'} {model.title}"
    with _recorded({} if run.final else {run.run_id: run}):
        with (
            context.terminal.bar(title, settings.epochs if model.learns and not run.final else None) as advance,
            _curves(context, [run], lambda epoch: advance(epoch.epoch, epoch_words(epoch))) as progress,
        ):
            if model.trains and (settings.workers > 1 or settings.device == "cuda"):
                (outcome,) = _in_group(context, [run], progress)
            else:
                outcome = context.engines.executor(run).call(_train_in_task, run, progress)
        _finish(run, outcome)


def fit_many(context: Context, runs: Sequence[RunInputs]) -> None:
    """Fit several runs. Those that learn on several workers go through Ray Train in turn, the others side by side."""
    by_workers: dict[int, list[RunInputs]] = {}
    for run in runs:
        by_workers.setdefault(run.config.train.workers if run.config.model.trains else 1, []).append(run)
    for workers, alike in by_workers.items():
        _fit_alike(context, alike, workers)


def _fit_alike(context: Context, runs: list[RunInputs], workers: int) -> None:
    """Fit runs of so many workers each. One that fails does not stop the others."""
    unfinished, failed = {run.run_id: run for run in runs}, []
    with (
        context.terminal.bar("train", len(runs)) as advance,
        _curves(context, runs, lambda epoch: None) as progress,
        _recorded(unfinished),
    ):
        for place, outcome in (_in_turn if workers > 1 else _side_by_side)(context, runs, progress):
            run = runs[place]
            if isinstance(outcome, Failed):
                failed.append((run, outcome))
                continue
            _finish(run, outcome)
            del unfinished[run.run_id]
            advance(len(runs) - len(unfinished), _words(run, outcome))
        if failed:
            _finish(*failed[0])


def _side_by_side(context: Context, runs: list[RunInputs], progress: Path) -> Iterator[tuple[int, Trained | Failed]]:
    learners = sum(run.config.model.trains for run in runs)
    dense = any(run.config.model.dense for run in runs)  # each may need most of a node's memory
    executor = context.engines.executor(runs[0], processes=learners > 1 and not dense)
    return executor.each(_train_in_task, [(run, progress) for run in runs], 1 if dense else learners or len(runs))


def _in_turn(context: Context, runs: list[RunInputs], progress: Path) -> Iterator[tuple[int, Trained | Failed]]:
    """Train in one group. If that fails, as when a run has too little memory, each run gets a group of its own."""
    context.engines.on_ray()
    from tailwise.jobs.training.group_worker import GROUP_FAILURE

    try:
        outcomes = _in_group(context, runs, progress)
    except GROUP_FAILURE as error:
        if len(runs) == 1:
            yield 0, Failed(f"its workers failed: {first_line(error)}", "see whether memory ran out")
        for place, run in enumerate(runs if len(runs) > 1 else ()):
            yield from ((place, outcome) for _, outcome in _in_turn(context, [run], progress))
    else:
        yield from enumerate(outcomes)


def _in_group(context: Context, runs: list[RunInputs], progress: Path) -> list[Trained | Failed]:
    """Train runs that have the same workers, one after another, through Ray Train."""
    executor = context.engines.on_ray()
    from tailwise.jobs.training.group_worker import train_in_turn

    return executor.in_group(train_in_turn, runs[0], runs=runs, progress=progress)


def _train_in_task(run: RunInputs, threads: int, progress: Path) -> Trained | Failed:
    """Train in one process, and leave the import of torch to the worker."""
    from tailwise.jobs.training.worker import train_alone

    return train_alone(run, threads, progress)


@contextmanager
def _curves(context: Context, runs: list[RunInputs], show: Callable[[Epoch], None]) -> Iterator[Path]:
    """Show and track the runs' epochs as they end. Gives the folder to which workers write them."""
    by_id = {run.run_id: run for run in runs}

    def ended(run_id: str, _: int, fields: dict[str, Any]) -> None:
        show(epoch := Epoch(**fields))
        if not by_id[run_id].final:  # whose epochs would overwrite the run's own
            track(by_id[run_id], epoch)

    with tracking(context) as track, following(context.lake, by_id, ended) as progress:
        yield progress


@contextmanager
def _recorded(unfinished: dict[str, RunInputs]) -> Iterator[None]:
    """Mark runs as running, and after a failure, those that are still in the dict as failed or interrupted."""
    try:
        for run in unfinished.values():
            record(run, "running")
        yield
    except BaseException as failure:
        for run in unfinished.values():
            with suppress(Exception):  # on a full disk, say, this fails too, and would hide the cause
                record(run, "failed" if isinstance(failure, Exception) else "interrupted")
        raise


def _finish(run: RunInputs, outcome: Trained | Failed) -> None:
    """Raise the training's error, or else record it and remove its checkpoints."""
    model = run.config.model
    if isinstance(outcome, Failed):
        advice = f"; {outcome.advice}" if model.learns else ""
        raise JobError(f"{outcome.error}, so no model of {model.name} was stored{advice}")
    if not run.final:
        record(run, "done", asdict(outcome))
    for stage, alone in product((run, run.at(fresh=True)) if run.config.train.live_hours else (run,), (False, True)):
        remove_folder(checkpoints_of(stage, alone))


def _words(run: RunInputs, outcome: Trained) -> str:
    epochs = f", epoch {outcome.best_epoch} of {outcome.epochs}" if run.config.model.learns else ""
    # A two-stage model's figure is plain where it was spread and weighted elsewhere, so two would not compare.
    shown = outcome.validation is not None and not run.config.model.ranks_candidates
    figure = f", validation {outcome.validation:.4f}" if shown else ""
    return f"{run.config.model.title}, seed {run.config.seed}{epochs}{figure}"
