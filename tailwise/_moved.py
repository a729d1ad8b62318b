"""Keeps the import paths of earlier releases working."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "jobs.audit": "jobs.analysis.audit",
    "jobs.audit_rows": "jobs.analysis.audit_spark",
    "jobs.candidates": "jobs.serving.candidates",
    "jobs.clean": "jobs.operations.clean",
    "jobs.compare": "jobs.analysis.compare",
    "jobs.comparison": "jobs.analysis.comparison",
    "jobs.comparison.choice": "jobs.analysis.comparison.choice",
    "jobs.comparison.entrants": "jobs.analysis.comparison.candidates",
    "jobs.comparison.evidence": "jobs.analysis.comparison.evidence",
    "jobs.comparison.verdict": "jobs.analysis.comparison.verdict",
    "jobs.daily_rows": "jobs.preparation.daily_counts",
    "jobs.dataset": "jobs.preparation.dataset",
    "jobs.dataset_rows": "jobs.preparation.dataset_spark",
    "jobs.deliveries": "jobs.lake.deliveries",
    "jobs.delta_source": "jobs.preparation.delta_source",
    "jobs.diagnose": "jobs.analysis.diagnose",
    "jobs.diagnosis": "jobs.analysis.diagnosis",
    "jobs.diagnosis.classics": "jobs.analysis.diagnosis.classics",
    "jobs.diagnosis.measures": "jobs.analysis.diagnosis.measures",
    "jobs.diagnosis.picture": "jobs.analysis.diagnosis.picture",
    "jobs.diagnosis.vectors": "jobs.analysis.diagnosis.vectors",
    "jobs.doctor": "jobs.operations.doctor",
    "jobs.engines.tasks": "jobs.engines.ray_executor",
    "jobs.evaluate": "jobs.evaluation.evaluate",
    "jobs.export": "jobs.serving.export",
    "jobs.following": "jobs.training.curves",
    "jobs.forget": "jobs.operations.forget",
    "jobs.gate": "jobs.operations.gate",
    "jobs.ids": "jobs.lake.ids",
    "jobs.ingest": "jobs.preparation.ingest",
    "jobs.ingest_rows": "jobs.preparation.ingest_spark",
    "jobs.inspection": "jobs.preparation.inspection",
    "jobs.intervals": "jobs.evaluation.intervals",
    "jobs.locks": "jobs.lake.locks",
    "jobs.nightly_cli": "jobs.cli.operations",
    "jobs.nightly_settings": "jobs.config.operations jobs.config.serving",
    "jobs.nightly_summary": (
        "jobs.cli.summaries.operations jobs.cli.summaries.preparation jobs.cli.summaries.serving jobs.cli.summaries"
    ),
    "jobs.options": "jobs.cli.options",
    "jobs.publish": "jobs.operations.publish",
    "jobs.recommend": "jobs.serving.recommend jobs.preparation.prepare",
    "jobs.refit": "jobs.training.refit",
    "jobs.report": "jobs.analysis.report",
    "jobs.reporting": "jobs.analysis.reporting",
    "jobs.reporting.charts": "jobs.analysis.reporting.charts",
    "jobs.reporting.examples": "jobs.analysis.reporting.examples",
    "jobs.reporting.subject": "jobs.analysis.reporting.subject",
    "jobs.runs": "jobs.lake.runs jobs.training.lookup",
    "jobs.session": "jobs.cli.session",
    "jobs.simulate": "jobs.preparation.simulate",
    "jobs.snapshot_rows": "jobs.preparation.snapshot_spark",
    "jobs.source_rows": "jobs.preparation.reading",
    "jobs.sources": "jobs.preparation.sources",
    "jobs.spark_tables": "jobs.lake.spark_tables",
    "jobs.status": "jobs.operations.status",
    "jobs.study_settings": "jobs.config.analysis jobs.config.training",
    "jobs.study_summary": "jobs.cli.summaries.analysis jobs.cli.summaries.tables jobs.analysis.tuning.space",
    "jobs.summary": "jobs.cli.summaries jobs.analysis.diagnosis.measures",
    "jobs.tables": "jobs.lake.catalogue",
    "jobs.terminal": "jobs.cli.terminal",
    "jobs.tracking": "jobs.training.tracking",
    "jobs.train": "jobs.training.train",
    "jobs.train_many": "jobs.training.many",
    "jobs.tune": "jobs.analysis.tune",
    "jobs.tuning": "jobs.analysis.tuning",
    "jobs.tuning.search": "jobs.analysis.tuning.search",
    "jobs.tuning.space": "jobs.analysis.tuning.space",
    "jobs.warm_start": "jobs.training.warm_start",
    "jobs.workers": "",
    "jobs.workers.inputs": "jobs.lake.inputs",
    "jobs.workers.ray_train": "jobs.training.group_worker",
    "jobs.workers.scoring": "jobs.evaluation.worker jobs.serving.worker",
    "jobs.workers.serving": "jobs.serving.worker jobs.operations.gate_worker",
    "jobs.workers.training": "jobs.training.worker",
    "jobs.workers.trial": "jobs.analysis.tuning.worker",
    "pipelines.holding": "pipelines.materializing",
    "pipelines.places": "pipelines.storage",
}
"""For each former module, the modules that hold its names now. The first of several wins."""

RENAMED = {
    "jobs.comparison.entrants": {"Entrant": "Candidate", "entrants": "candidates"},
    "pipelines.holding": {"held": "materialize"},
}


class MovedModules:
    """An import finder. A module that moved whole is the same object under both of its paths."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("tailwise.") or name.removeprefix("tailwise.") not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name, former = module.__name__, module.__name__.removeprefix("tailwise.")
        homes = [importlib.import_module(f"tailwise.{home}") for home in MOVED[former].split()]
        if len(homes) == 1:
            module = sys.modules[name] = homes[0]
        else:
            for home in reversed(homes):
                vars(module).update({key: value for key, value in vars(home).items() if not key.startswith("__")})
        for old, new in RENAMED.get(former, {}).items():
            setattr(module, old, getattr(module, new))
