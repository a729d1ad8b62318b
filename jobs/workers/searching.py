"""The Ray task of the auto job."""

import json
from dataclasses import asdict
from pathlib import Path

from tailwise.jobs import ids
from tailwise.jobs.lake import Record
from tailwise.jobs.workers.inputs import LakeShards, RunInputs
from tailwise.pipelines.places import write_whole
from tailwise.recmodels.auto.sample import Sample
from tailwise.recmodels.auto.search import search
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.devices import use_threads


def search_run(
    run: RunInputs, threads: int, seconds: float, exclude_seen: bool | None, progress: Path
) -> Record | None:
    """The ``settings`` that the search chose, and its ``account``. Each trial adds a line to ``progress``."""
    use_threads(threads)
    config, lines = run.config, []

    def say(line: str) -> None:
        lines.append(line)
        write_whole(progress, json.dumps(lines).encode())

    sample = Sample.of(LakeShards(run), run.popularity(), run.protocol(Part.VALIDATION), config.auto.sample_events)
    choice = search(sample, config.train, seconds, config.seed, exclude_seen, say)
    if choice is None:
        return None
    own = asdict(config.train)
    train = {key: value for key, value in asdict(choice.train).items() if value != own[key]}
    model = ids.non_default(config.updated({"model": asdict(choice.model)}), "model")["model"]
    settings = {"model": {"backbone": choice.model.backbone} | model, "train": train}
    return {"settings": settings | {"exclude_seen": choice.exclude_seen}, "account": asdict(choice.account)}
