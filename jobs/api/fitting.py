"""``tailwise.fit``: from a frame to a measured model, in this process."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from tailwise.jobs.api.card import Card, Measures
from tailwise.jobs.api.model import Model, described, fitted_model
from tailwise.jobs.api.settings import Settings, config_from
from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import flattened
from tailwise.jobs.engines.ray import local_cores
from tailwise.jobs.errors import JobError
from tailwise.jobs.evaluation import collapse
from tailwise.jobs.evaluation.measuring import evaluators, metric_rows, overview
from tailwise.jobs.lake import Record, ids
from tailwise.jobs.lake.attributes import Role
from tailwise.jobs.preparation.frames import as_frame, read_events
from tailwise.jobs.preparation.in_memory import MemoryData, dataset_of
from tailwise.jobs.progress import Progress
from tailwise.jobs.serving.policies import check_rules
from tailwise.jobs.training.learning import learn, untrained
from tailwise.jobs.training.preconditions import check_features, check_measurable, check_memory, check_model
from tailwise.jobs.training.resolving import chosen_config
from tailwise.jobs.training.searching import UNSEARCHED, find_settings, given_exclude_seen, minutes_for, search_config
from tailwise.jobs.training.train import check_resources
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.compute.devices import own_torch_state
from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.evaluation.sweep import Sweep
from tailwise.recmodels.evaluation.tally import Tally
from tailwise.recmodels.models.knob import Knob
from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.training.progress import Epoch, best_epoch, epoch_words
from tailwise.recmodels.training.trainer import Trainer

_NEEDS_A_LAKE = (
    *("popularity.", "track.", "ray.address", "train.workers", "train.warm_start", "input.time_format"),
    *("recommend.users", "recommend.allow", "recommend.block", "recommend.explore", "traffic.", "train.evidence"),
)


class _Fitted(NamedTuple):
    stored: Stored
    curve: list[Epoch]


def fit(
    frame: object,
    settings: Settings | None = None,
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    items: object = None,
    users: object = None,
) -> Model:
    """Train a model on a pandas, Polars or Arrow frame of events, and measure it on events that it held out.

    ``settings``, ``preset`` and the file ``config`` are the command's. With no ``model`` key, a search finds the model.
    ``items`` and ``users`` are frames of their attributes.
    """
    given, events = config_from(preset, config, settings), as_frame(frame)
    check_supported(given)
    read = read_events(events, given.input)
    data = replace(dataset_of(read, given), described=attributes_given(given, items, users))
    with own_torch_state(local_cores(given.ray)):
        data, search = _chosen(data) if given.automatic else (data, None)
        _check_trainable(data, read.timed)
        stages = _stages(data)
        measured = measures(data, stages[-1].stored, stages[0].curve)
        refit, sizes = data.config.train.refit, data.summary
        if sizes["train"] < sizes["events"] and (refit or (refit is None and sizes["split"] == "time")):
            data = replace(data, final=True)
            stages = _stages(data, stages)
    for warning in measured["warnings"]:
        warnings.warn(warning, stacklevel=2)
    card = Card(
        config=data.config.portable(),
        library=events.implementation.value,
        dataset=data.summary,
        search=search,
        verdict=[],
        **measured,
    )
    return fitted_model(stages[-1].stored, data, card)


def attributes_given(config: Config, items: object, users: object) -> dict[Role, Attributes]:
    """Read the frames of attributes, and check the rules against them."""
    found = described(Attributes(), items, "item", config), described(Attributes(), users, "user", config)
    check_rules(config, *found)
    return {"item": found[0], "user": found[1]}


def check_supported(config: Config) -> None:
    keys = [key for key, _ in flattened(ids.non_default(config, *Config.model_fields)) if key.startswith(_NEEDS_A_LAKE)]
    if config.split.kind not in ("auto", "time", "leave_one_out"):
        keys.append(f"split.kind={config.split.kind}")
    if config.input.time_unit == "spreadsheet":
        keys.append("input.time_unit=spreadsheet")
    if config.model.needs_traffic or config.model.parts.needs_skipped:
        keys.append(f"the method {config.model.name}")
    if keys:
        raise InputError(f"tailwise.fit cannot take {', '.join(keys)}; tailwise.open(lake).run(frame) can")
    check_resources(config)


def _chosen(data: MemoryData) -> tuple[MemoryData, Record | None]:
    """Give the data the config that a search finds, with the search's result."""
    config, searched = data.config, replace(data, config=search_config(data.config))
    check_measurable(searched, data.summary)
    seconds, found = 60 * minutes_for(config, data.summary["events"]), None
    if data.summary["validation"]:
        found = find_settings(searched, seconds, given_exclude_seen(config), Progress().say)
    chosen = chosen_config(config, found["settings"] if found else UNSEARCHED)
    about = {"searched": True, "model": chosen.model.title, "of_events": data.summary["events"]}
    return replace(data, config=chosen), None if found is None else {**found, **about}


def _check_trainable(data: MemoryData, timed: bool) -> None:
    check_model(data.config.model, max(shard.train.lengths.max(initial=0) for shard in data.shards), timed)
    check_features(data)
    check_memory(data, psutil.virtual_memory().available)
    check_measurable(data, data.summary)


def _stages(data: MemoryData, evaluated: Sequence[_Fitted] = ()) -> list[_Fitted]:
    """Fit the model, after the one that it takes over, if any. A final fit follows the ``evaluated`` stages."""
    config, shards = data.config, data.open_shards()
    stages: list[_Fitted] = []
    for place, own in enumerate([config.before_reranking(), config] if config.model.takes_over else [config]):
        stage = replace(data, config=own)
        model, first_stage = untrained(stage).to(own.train.device), stages[0].stored if stages else None
        try:
            curve = learn(stage, model, shards, _run_epochs, first_stage, evaluated[place].curve if evaluated else ())
        except NotFiniteError as error:
            raise JobError(f"{error}; try a lower train.learning_rate") from error
        item_ids = stage.known_items()["item_id"].combine_chunks()
        stages.append(_Fitted(Stored(model.eval(), best_epoch(curve).knob, item_ids), curve))
    return stages


def _run_epochs(trainer: Trainer) -> None:
    with Progress().bar(f"train {trainer.model.settings.title}") as advance:
        while not trainer.finished:
            epoch = trainer.run_epoch()
            advance(epoch.epoch, epoch_words(epoch))


def measures(data: MemoryData, stored: Stored, learned: list[Epoch]) -> Measures:
    """Evaluate on validation and test, and follow accuracy and bias along the knob on validation."""
    shards = data.open_shards()
    ranker, tallies = stored.model.ranker(), {}
    for split, evaluator in evaluators(data).items():
        tallies[split] = Tally()
        for shard in shards:
            tallies[split].add(evaluator.shard(shard, ranker, stored.knob)[0])
    found, knob = overview(data, tallies), Knob.of(stored)
    sweep = Sweep(data.protocol(Part.VALIDATION), Selection(), knob.values)
    sums, exposure = map(sum, zip(*(sweep.shard(shard, knob.ranker) for shard in shards), strict=True))
    return Measures(
        metrics=metric_rows(data, tallies).to_pylist(),
        overview=found,
        tradeoff=sweep.points(np.asarray(sums), np.asarray(exposure), stored.model.popularity.count),
        warnings=list(collapse.warnings(data.config, stored.knob, best_epoch(learned).epoch, len(learned), found)),
    )
