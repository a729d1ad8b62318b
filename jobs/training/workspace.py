"""The order in which a model is made: the search, the checks, its stages and the final fit.

It is the same in a lake and in memory. A ``Workspace`` does each step in its own way, and keeps the results.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Generic

from tailwise.jobs.config import Config
from tailwise.jobs.training.preconditions import DatasetFacts, Run, check_measurable, check_run
from tailwise.jobs.training.searching import Found
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.settings.evaluation import Selection


class Workspace(ABC, Generic[Run]):
    """Where models are fitted and kept: in a lake by its workers, or in this process's memory."""

    refits_apart: bool
    """Whether ``train.refit=true`` asks for a run of its own, in place of a final fit."""

    @abstractmethod
    def run_of(self, config: Config) -> Run:
        """Give the data that a config's model is fitted to."""

    @abstractmethod
    def facts(self, run: Run) -> DatasetFacts:
        """Describe a run's dataset."""

    @abstractmethod
    def most_memory(self, run: Run) -> int:
        """Give the bytes that a fit can use."""

    @abstractmethod
    def search(self, run: Run) -> Found:
        """Call ``find_settings``."""

    @abstractmethod
    def unfinished(self, configs: Iterable[Config]) -> list[Run]:
        """Give the runs of these configs that are not fitted yet, each once."""

    @abstractmethod
    def fit(self, runs: Sequence[Run]) -> None:
        """Fit and keep some runs. The first stage of each is finished."""

    @abstractmethod
    def first_stage(self, run: Run) -> Run | None:
        """Find the finished run whose model this one took over, if it did."""

    @abstractmethod
    def has_final_fit(self, run: Run) -> bool:
        """Tell whether a finished run has been fitted to all events too."""

    def has_lists(self, run: Run) -> bool:
        """Tell whether a run has written lists. Those must not change by a final fit that nobody asked for."""
        return False

    @abstractmethod
    def fit_final(self, run: Run) -> None:
        """Fit a finished run to all events. That is done for its first stage."""


def search_model(workspace: Workspace[Run], config: Config) -> Found:
    """Find the settings of a config that names no model."""
    if replace(config.train.select, weighting=Selection.weighting) != Selection():
        raise InputError(
            "the default model is tuned by NDCG@10 of its own lists, so it cannot take "
            "train.select.metric, k or candidates; leave them out, or name a model with model.backbone"
        )
    run = workspace.run_of(config.updated({"exclude_seen": False, "train.catalogue": "training"}))
    check_measurable(run, workspace.facts(run).sizes)
    found = workspace.search(run)
    if "exclude_seen" in config.model_fields_set:
        found["settings"]["exclude_seen"] = config.exclude_seen
    if config.train.live_hours:
        found["settings"]["train"] = {"live_hours": config.train.live_hours}
    return found


def train_models(workspace: Workspace[Run], configs: Sequence[Config]) -> None:
    """Fit the models that are not done. All are checked first, and a blend or a re-ranker follows its first stage."""
    first_stages = [config.before_reranking() for config in configs if config.model.takes_over]
    runs = workspace.unfinished([*first_stages, *configs])
    for run in runs:
        check_run(run, workspace.facts(run), workspace.most_memory)
    workspace.fit([run for run in runs if not run.config.model.takes_over])
    workspace.fit([run for run in runs if run.config.model.takes_over])


def fit_for_serving(workspace: Workspace[Run], run: Run) -> bool:
    """Give a finished run its final fit where ``train.refit`` asks for one, and tell whether that is what is served."""
    sizes, refit = workspace.facts(run).sizes, run.config.train.refit
    by_default = sizes["split"] == "time" or run.config.model.ranks_candidates
    by_default = by_default or (sizes["split"] == "leave_one_out" and not workspace.has_lists(run))
    wanted = by_default if refit is None else refit and not workspace.refits_apart
    if wanted and sizes["train"] < sizes["events"] and not workspace.has_final_fit(run):
        if first := workspace.first_stage(run):
            fit_for_serving(workspace, first)
        workspace.fit_final(run)
    return refit is not False and workspace.has_final_fit(run)
