"""What must hold of a machine and a dataset before a model is trained."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tailwise.jobs.config import Config
from tailwise.jobs.engines.ray import has_cluster
from tailwise.jobs.lake.datasets import DatasetSizes
from tailwise.jobs.lake.run_data import RunData
from tailwise.jobs.preparation.dataset import check_trainable
from tailwise.jobs.training.census import causes
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.settings.model import ModelSettings

Run = TypeVar("Run", bound=RunData)
_WORKERS_PER_CORE = 2
_ADVICE = {
    "time": "move split.{part}_from or split.{part}_share",
    "leave_one_out": "split.kind=leave_one_out needs users with three events or more; check input.user",
    "later": "the later events must be of users who have scores and earlier events",
    "files": "check split.{part}_files",
}


@dataclass(frozen=True)
class DatasetFacts:
    """What decides whether a dataset can train a model."""

    sizes: DatasetSizes
    timed: bool
    longest_history: int
    """In training events."""
    has_skipped: bool = False
    """Whether it holds items that users were shown and did not take."""


def check_run(run: Run, facts: DatasetFacts, most_memory: Callable[[Run], int]) -> None:
    """Refuse a run that could not be trained or measured."""
    check_resources(run.config)
    _check_model(run.config.model, facts)
    if run.config.train.live_hours and not facts.timed:
        raise InputError("train.live_hours needs a log with times")
    _check_traffic(run, facts)
    _check_features(run)
    check_memory(run, most_memory)
    if not run.config.model.takes_over:
        check_measurable(run, facts.sizes)


def check_resources(config: Config) -> None:
    """Refuse more workers than this machine takes. A cluster is checked once it has been joined."""
    check_trainable(config)
    if has_cluster(config.ray):
        return
    workers, cores = config.train.workers, config.ray.cpus or os.cpu_count() or 1
    if workers > _WORKERS_PER_CORE * cores:
        raise InputError(f"train.workers is {workers}, but {cores} cores take at most {_WORKERS_PER_CORE * cores}")
    if config.train.device == "cuda":
        import torch

        if workers > (gpus := torch.cuda.device_count()):
            raise InputError(f"train.device=cuda needs a GPU per worker: train.workers is {workers}, GPUs {gpus}")


def _check_model(model: ModelSettings, facts: DatasetFacts) -> None:
    """Refuse a model that needs sequences or times which the log lacks."""
    if model.learns and model.sequential and facts.longest_history < 2:
        raise InputError("no user has two training events, so there is no sequence to learn; try model.backbone=mf")
    by_time = [f"{name}.half_life_days" for name in model.solved if getattr(model.section(name), "half_life_days", 0)]
    by_time += [key for key, used in (("time_gaps", model.time_gaps), ("blend.trend", model.blend.trend)) if used]
    if by_time and not facts.timed:
        raise InputError(f"model.{by_time[0]} needs a log with times")


def _check_features(data: RunData) -> None:
    """Refuse an encoder that would have no features to read."""
    model = data.config.model
    for role in ("item", "user"):
        if model.learns and getattr(model, f"{role}_encoder") == "features":
            ids = (data.known_items() if role == "item" else data.user_numbers())[f"{role}_id"]
            if Features.of(data.attributes(role).of(ids)).empty:
                raise InputError(f"model.{role}_encoder=features needs attributes of the log's {role}s; give --{role}s")


def _check_traffic(run: RunData, facts: DatasetFacts) -> None:
    """Refuse a config that needs random traffic or skipped items which the dataset lacks."""
    config, model, usable = run.config, run.config.model, run.traffic and run.traffic["validation"]["likes"]
    needs = "train.evidence=random" if config.train.evidence == "random" else None
    needs = model.name if model.needs_traffic else needs
    if model.needs_traffic and (config.train.refit or not config.split.hold_out):
        raise InputError(f"{needs} learns from reactions that are held out; leave train.refit and split.hold_out unset")
    if needs and not usable and config.split.hold_out:
        raise InputError(f"{needs} needs random traffic with likes; add some with `tailwise ingest --random`")
    if model.learns and model.parts.needs_skipped and not facts.has_skipped:
        advice = "no label is 0 and no rating is under filter.min_rating" if config.traffic.negatives else ""
        raise InputError(f"{model.name} learns from what users skipped; {advice or 'set traffic.negatives=true'}")


def check_memory(run: Run, most_memory: Callable[[Run], int]) -> None:
    """Refuse a model whose items × items weights would not fit in a worker's memory."""
    for name in run.config.model.dense:
        items, memory = len(run.items("item_popularity")), most_memory(run)  # the final fit will know all items
        if (needed := run.config.model.section(name).bytes_needed(items)) > memory:
            raise InputError(
                f"{name.upper()} needs {needed / 1e9:,.1f} GB for {items:,} items, and a worker has "
                f"{memory / 1e9:,.1f} GB; use model.backbone=als or itemknn, or shrink the catalogue with "
                "filter.min_item_events"
            )


def check_measurable(run: RunData, dataset: DatasetSizes) -> None:
    """Refuse a split in which no user can be evaluated. A part that the settings leave out on purpose may be empty."""
    split = run.config.split
    if not split.hold_out:
        return
    kind, shards = dataset["split"], run.open_shards()
    shares = {"validation": split.validation_share, "test": split.test_share}
    events = {"validation": dataset["validation"], "test": dataset["test"]}
    parts = [name for name, share in shares.items() if events[name] or (share != 0 and kind != "files")]
    if not parts and not run.traffic:
        raise InputError(
            "split.validation_share and split.test_share are 0, which leaves nothing to measure; to train on all "
            "events unmeasured, set split.hold_out=false"
        )
    for name in parts:
        protocol, census = run.protocol(Part[name.upper()]), Counter[tuple[str, str]]()
        for shard in shards:
            census.update(protocol.census(shard))
            if census["users", "evaluated"]:
                break
        else:
            why = causes({key: count for (of, key), count in census.items() if of == "users"}, "users")
            advice = _ADVICE.get(kind, "check split.kind and split.{part}_share").format(part=name)
            advice += ", or set exclude_seen=false" if census["users", "repeats"] else ""
            advice += ", or raise evaluate.user_share" if run.config.evaluate.user_share < 1 else ""
            raise InputError(
                f"the {kind} split leaves no user to measure on {name}, which has {events[name]:,} events "
                f"(users: {why or 'none'}); {advice}; or set split.hold_out=false to train unmeasured"
            )
