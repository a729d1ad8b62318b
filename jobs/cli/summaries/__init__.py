"""Jobs' results in words and tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from rich.console import RenderableType

from tailwise.jobs.cli.summaries import analysis, evaluation, operations, preparation, serving, training
from tailwise.jobs.config import Config
from tailwise.jobs.training.auto_summary import describe_choice


def describe(job: str, results: Mapping[str, Any], config: Config, full: bool = True) -> Iterator[RenderableType]:
    """Give what to print when a job ends. ``results`` holds it and the jobs before it."""
    summaries: dict[str, Callable[[Any], Iterable[RenderableType]]] = {
        "simulate": preparation.simulation,
        "layout": preparation.layout,
        "inspect": preparation.inspect,
        "ingest": partial(preparation.delivery, title="Ingest"),
        "impressions": partial(preparation.delivery, title="Impressions"),
        "random": partial(preparation.delivery, title="Random traffic"),
        "later": partial(preparation.delivery, title="Later events"),
        "items": partial(preparation.attributes, title="Catalogue"),
        "users": partial(preparation.attributes, title="Users' attributes"),
        "journal": preparation.journal,
        "given": preparation.given,
        "block": serving.blocks,
        "propensities": preparation.propensities,
        "shards": preparation.shards,
        "auto": describe_choice,
        "refit": training.refit,
        "recommend": serving.lists,
        "placements": serving.placements,
        "audiences": serving.audiences,
        "scores": serving.scores,
        "export": serving.export,
        "publish": operations.publish,
        "rollback": operations.rollback,
        "status": operations.status,
        "clean": operations.clean,
        "forget": operations.forget,
        "withdraw": operations.withdraw,
        "doctor": operations.doctor,
        "compare": analysis.comparison,
        "audit": analysis.audit,
        "report": analysis.report,
        "diagnose": analysis.diagnosis,
        "popularity": lambda result: preparation.dataset(result, config),
        "base_train": lambda result: training.run(result, config.undebiased(), "Base run"),
        "train": lambda result: training.run(result, config, "Run"),
        "base_evaluate": lambda result: (),
        "evaluate": lambda result: evaluation.evaluation(result, results.get("base_evaluate"), config, full),
        "tune": lambda result: analysis.search(result, config),
    }
    yield from summaries[job](results[job])
