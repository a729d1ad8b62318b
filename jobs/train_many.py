"""Training many runs of one lake at once."""

from collections.abc import Sequence
from dataclasses import replace

from tailwise.jobs import ids
from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.following import following
from tailwise.jobs.lake import Record
from tailwise.jobs.train import check_resources, finish, pin, recorded, train, train_in_task
from tailwise.jobs.workers.inputs import RunInputs


def train_many(context: Context, configs: Sequence[Config]) -> list[str]:
    """Train, resume or find each config's run, and return their ids.

    Runs that learn on several workers go through Ray Train in turn. The others run side by side, as Ray tasks.
    """
    versions = context.events_version(), context.lake.data_version("impressions")

    def run_id(config: Config) -> str:
        return ids.run_id(config, ids.dataset_id(config, *versions))

    first = [config.before_reranking() if config.model.takes_over else config for config in configs]
    for wave in (first, configs):
        done = {row["run_id"] for row in context.lake.records("runs", status="done")}
        alone = []
        for config in {key: config for config in wave if (key := run_id(config)) not in done}.values():
            check_resources(config)
            if config.model.learns and config.train.workers > 1:
                train(replace(context, config=config), final=False)
            else:
                alone.append(pin(replace(context, config=config)))
        if alone:
            _side_by_side(context, alone)
    return [run_id(config) for config in configs]


def _side_by_side(context: Context, runs: list[RunInputs]) -> None:
    """A run that fails does not stop the others."""
    unfinished = {run.run_id: run for run in runs}
    with (
        context.terminal.bar("train", len(runs)) as advance,
        following(context, runs, lambda run, epoch: None) as progress,
        recorded(unfinished),
    ):
        context.engines.start_ray()
        import ray

        from tailwise.jobs.engines.tasks import submit

        at_once = sum(run.config.model.learns for run in runs) or len(runs)
        if any("ease" in run.config.model.solved for run in runs):  # each may need most of a node's memory
            at_once = 1
        pending = {submit(train_in_task, run, at_once, progress[run.run_id]): run for run in runs}
        failed: list[tuple[RunInputs, Record]] = []
        while pending:
            (ready,), _ = ray.wait(list(pending))
            run, outcome = pending.pop(ready), ray.get(ready)
            if "error" in outcome:
                failed.append((run, outcome))
                continue
            finish(run, outcome)
            del unfinished[run.run_id]
            advance(len(runs) - len(pending), _words(run.config, outcome))
        if failed:
            finish(*failed[0])


def _words(config: Config, outcome: Record) -> str:
    epochs = f", epoch {outcome['best_epoch']} of {outcome['epochs']}" if config.model.learns else ""
    figure = "" if outcome["validation"] is None else f", validation {outcome['validation']:.4f}"
    return f"{config.model.title}, seed {config.seed}{epochs}{figure}"
