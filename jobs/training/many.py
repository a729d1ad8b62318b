"""Training many runs of one lake at once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.errors import first_line
from tailwise.jobs.lake import Record, ids
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.training.curves import following
from tailwise.jobs.training.train import check_resources, finish, pin, recorded, train_in_group, train_in_task


def train_many(context: Context, configs: Sequence[Config]) -> list[str]:
    """Train, resume or find each config's run, and return their ids.

    Runs that learn on several workers go through Ray Train in turn. The others run side by side.
    """
    dataset_id = context.dataset_ids()

    def run_id(config: Config) -> str:
        return ids.run_id(config, dataset_id(config))

    first = [config.before_reranking() if config.model.takes_over else config for config in configs]
    for wave in (first, configs):
        done = {row["run_id"] for row in context.lake.records("runs", status="done")}
        groups: dict[int, list[RunInputs]] = {}
        for config in {key: config for config in wave if (key := run_id(config)) not in done}.values():
            check_resources(config)
            workers = config.train.workers if config.model.learns else 1
            groups.setdefault(workers, []).append(pin(replace(context, config=config)))
        for workers, runs in groups.items():
            _train_all(context, runs, workers)
    return [run_id(config) for config in configs]


def _train_all(context: Context, runs: list[RunInputs], workers: int) -> None:
    """Train runs of so many workers each. One that fails does not stop the others."""
    unfinished = {run.run_id: run for run in runs}
    with (
        context.terminal.bar("train", len(runs)) as advance,
        following(context, runs, lambda run, epoch: None) as progress,
        recorded(unfinished),
    ):
        failed: list[tuple[RunInputs, Record]] = []
        for place, outcome in _outcomes(context, runs, workers, progress):
            run = runs[place]
            if "error" in outcome:
                failed.append((run, outcome))
                continue
            finish(run, outcome)
            del unfinished[run.run_id]
            advance(len(runs) - len(unfinished), _words(run.config, outcome))
        if failed:
            finish(*failed[0])


def _outcomes(
    context: Context, runs: list[RunInputs], workers: int, progress: dict[str, Path]
) -> Iterator[tuple[int, Record]]:
    if workers > 1:
        return _in_groups(context, runs, progress)
    learners = sum(run.config.model.learns for run in runs)
    dense = any(run.config.model.dense for run in runs)  # each may need most of a node's memory
    executor = context.engines.executor(runs[0], processes=learners > 1 and not dense)
    calls = [(run, progress[run.run_id]) for run in runs]
    return executor.each(train_in_task, calls, 1 if dense else learners or len(runs))


def _in_groups(context: Context, runs: list[RunInputs], progress: dict[str, Path]) -> Iterator[tuple[int, Record]]:
    """Train in one group. If that fails, as when a run has too little memory, each run gets a group of its own."""
    context.engines.start_ray()
    from tailwise.jobs.training.group_worker import TrainingFailedError

    try:
        outcomes = train_in_group(context, runs, progress)
    except TrainingFailedError as error:
        if len(runs) == 1:
            yield 0, {"error": f"its workers failed: {first_line(error)}", "advice": "see whether memory ran out"}
        for place, run in enumerate(runs if len(runs) > 1 else ()):
            yield from ((place, outcome) for _, outcome in _in_groups(context, [run], progress))
    else:
        yield from enumerate(outcomes)


def _words(config: Config, outcome: Record) -> str:
    epochs = f", epoch {outcome['best_epoch']} of {outcome['epochs']}" if config.model.learns else ""
    figure = "" if outcome["validation"] is None else f", validation {outcome['validation']:.4f}"
    return f"{config.model.title}, seed {config.seed}{epochs}{figure}"
