"""The jobs with no lake: models are fitted, kept and measured in this process, with no JVM, no Ray and no file."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypedDict, cast

import psutil

from tailwise.jobs.analysis.comparison.sweeps import Evidence, Sweep, sweep_of
from tailwise.jobs.config import Config
from tailwise.jobs.errors import JobError
from tailwise.jobs.evaluation import collapse
from tailwise.jobs.evaluation.measuring import evaluate_in_memory
from tailwise.jobs.evaluation.results import MetricRow, Overview
from tailwise.jobs.lake import ids
from tailwise.jobs.preparation.in_memory import MemoryData
from tailwise.jobs.progress import Progress
from tailwise.jobs.training.learning import Fitted, Learning, fits_of, untrained
from tailwise.jobs.training.preconditions import DatasetFacts
from tailwise.jobs.training.progress import Failed
from tailwise.jobs.training.searching import Found, find_settings
from tailwise.jobs.training.workspace import Workspace
from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.evaluation.measure import Measurement, measure
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.fitting.account import Account
from tailwise.recmodels.models.knob import Knob
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.training.progress import best_epoch, epoch_words
from tailwise.recmodels.training.trainer import Trainer


class Measures(TypedDict):
    """How a model did on the events that it held out."""

    metrics: list[MetricRow]
    overview: Overview
    """For each split, who was evaluated and how the bestsellers did."""
    tradeoff: list[dict[str, float]]
    """Accuracy and bias on validation, at each value of the knob."""
    warnings: list[str]
    account: Account | None
    """Of a two-stage model."""


class MemoryWorkspace(Workspace[MemoryData]):
    """Fits models to one dataset in this process and holds them. It is also the ``Judge`` of their comparisons."""

    refits_apart = False

    def __init__(self, data: MemoryData) -> None:
        self._data = data
        self._fitted: dict[tuple[str, bool, bool], Fitted] = {}

    def fitted(self, run: MemoryData) -> Fitted:
        """Give a finished run's model, or that of its final fit."""
        return self._fitted[_key(run)]

    def run_of(self, config: Config) -> MemoryData:
        return replace(self._data, config=config)

    def facts(self, run: MemoryData) -> DatasetFacts:
        longest = max(shard.train.lengths.max(initial=0) for shard in run.shards)
        return DatasetFacts(run.summary, run.shards[0].times is not None, longest)

    def most_memory(self, run: MemoryData) -> int:
        return int(psutil.virtual_memory().available)

    def search(self, run: MemoryData) -> Found:
        return find_settings(run)

    def unfinished(self, configs: Iterable[Config]) -> list[MemoryData]:
        distinct = {_key(run): run for run in map(self.run_of, configs)}
        return [run for key, run in distinct.items() if key not in self._fitted]

    def fit(self, runs: Sequence[MemoryData]) -> None:
        for run in runs:
            learning = Learning(run.config, self.fitted(run.at()).curve if run.final else [])
            for data in cast(list[MemoryData], fits_of(run)):
                first_stage = self.fitted(first) if (first := self.first_stage(data)) else None
                model = untrained(data).to(run.config.train.device)
                try:
                    self._fitted[_key(data)] = learning.fit(data, model, data.open_shards(), _run_epochs, first_stage)
                except NotFiniteError as error:
                    raise JobError(f"{error}; {Failed.advice}") from error

    def first_stage(self, run: MemoryData) -> MemoryData | None:
        return replace(run, config=run.config.before_reranking()) if run.config.model.takes_over else None

    def has_final_fit(self, run: MemoryData) -> bool:
        return _key(replace(run, final=True)) in self._fitted

    def fit_final(self, run: MemoryData) -> None:
        self.fit([replace(run, final=True)])

    def sweep(self, config: Config) -> Sweep:
        """Measure a finished run on validation at each of its knobs."""
        return sweep_of(self._measured(config, Part.VALIDATION, config.model.knobs), config.model.knobs)

    def test(self, config: Config) -> Evidence:
        """Measure a finished run on test at its own knob."""
        run = self.run_of(config)
        return Evidence(_key(run)[0], self._measured(config, Part.TEST, [self.fitted(run).stored.knob]).estimates())

    def _measured(self, config: Config, part: Part, knobs: Sequence[float]) -> Measurement:
        run = self.run_of(config).before(part)
        subject = Scored(self.fitted(run).stored.model.ranker(), knobs)
        return measure(subject, run.protocol(part), run.open_shards(), config.compare.accuracy)

    def measures(self, run: MemoryData) -> Measures:
        """Evaluate a finished run on validation and test, and follow accuracy and bias along its knob on validation."""
        stored, learned = self.fitted(run).stored, self.fitted(self.first_stage(run) or run).curve
        (metrics, found), knob = evaluate_in_memory(run, lambda data: self.fitted(data).stored), Knob.of(stored)
        subject = Scored(knob.ranker, knob.values)
        swept = measure(subject, run.protocol(Part.VALIDATION), run.open_shards(), Selection())
        return Measures(
            metrics=metrics.to_pylist(),
            overview=found,
            tradeoff=swept.points(knob.values),
            warnings=list(collapse.warnings(run.config, stored.knob, best_epoch(learned).epoch, len(learned), found)),
            account=self.fitted(run).account,
        )


def _key(run: MemoryData) -> tuple[str, bool, bool]:
    return ids.run_id(run.config, "memory"), run.final, run.fresh


def _run_epochs(trainer: Trainer) -> None:
    with Progress().bar(f"train {trainer.model.settings.title}") as advance:
        while not trainer.finished:
            epoch = trainer.run_epoch()
            advance(epoch.epoch, epoch_words(epoch))
