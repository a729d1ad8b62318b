"""The workspace of a lake's jobs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.lake import ids, runs
from tailwise.jobs.lake.deliveries import EVENTS
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.lake.list_settings import last_listed
from tailwise.jobs.training import lookup
from tailwise.jobs.training.dispatch import fit_many, fit_one
from tailwise.jobs.training.preconditions import DatasetFacts, check_memory, check_resources
from tailwise.jobs.training.searching import Found, find_settings
from tailwise.jobs.training.warm_start import start_of
from tailwise.jobs.training.workspace import Workspace


@dataclass(frozen=True)
class LakeWorkspace(Workspace[RunInputs]):
    """Has the engines' workers fit models on a lake's latest events, and finds those that the lake already holds."""

    context: Context
    refits_apart = True

    def run_of(self, config: Config) -> RunInputs:
        return lookup.latest_inputs(replace(self.context, config=config))

    def facts(self, run: RunInputs) -> DatasetFacts:
        shards = self.context.shards_of(run.dataset_id)
        return DatasetFacts(
            sizes=self.context.popularity_of(run.dataset_id),
            timed=EVENTS.timed(run.lake),
            longest_history=shards["longest_training_history"],
            has_skipped=bool(shards.get("skipped")),
        )

    def most_memory(self, run: RunInputs) -> int:
        return self.context.engines.executor(run).most_memory()

    def search(self, run: RunInputs) -> Found:
        with self.context.terminal.bar("auto"):
            return self.context.engines.executor(run).call(_search_in_task, run)

    def unfinished(self, configs: Iterable[Config]) -> list[RunInputs]:
        dataset_id = self.context.dataset_ids()
        done = {row["run_id"] for row in runs.run_rows(self.context.lake, status="done")}
        distinct = {ids.run_id(config, dataset_id(config)): config for config in configs}
        return [self.run_of(config) for run_id, config in distinct.items() if run_id not in done]

    def fit(self, runs: Sequence[RunInputs]) -> None:
        started = [replace(run, starts_from=start_of(self.context, run)) for run in runs]
        if len(started) == 1:
            fit_one(self.context, started[0])
        else:
            fit_many(self.context, started)

    def first_stage(self, run: RunInputs) -> RunInputs | None:
        first = runs.first_stage(run.lake, run.run_id)["run_id"]
        return None if first == run.run_id else lookup.trained(self.context, first)

    def has_final_fit(self, run: RunInputs) -> bool:
        return (replace(run, final=True).folder / "model.json").exists()

    def has_lists(self, run: RunInputs) -> bool:
        return last_listed(run.lake, run.run_id) is not None

    def fit_final(self, run: RunInputs) -> None:
        """Fit with the settings and the warm start that the run had, whatever this command's are."""
        own = self.context.config.updated(runs.config_of(runs.finished_run(run.lake, run.run_id, "")).portable())
        start = runs.starts(run.lake).get(run.run_id)
        kept = start if start and run.lake.model(start).exists() else None
        final = replace(run, config=own, final=True, starts_from=kept)
        check_resources(own)
        check_memory(final, self.most_memory)
        fit_one(self.context, final)


def _search_in_task(run: RunInputs, threads: int) -> Found:
    return find_settings(run)
