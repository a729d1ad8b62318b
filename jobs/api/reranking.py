"""``tailwise.rerank``: another system's scores, debiased in this process."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.analysis.comparison.choice import Point, Rule
from tailwise.jobs.analysis.comparison.verdict import advice
from tailwise.jobs.analysis.reranking import RERANKERS, at_strength, base_config, check_request
from tailwise.jobs.api.card import Card
from tailwise.jobs.api.fitting import attributes_given, check_supported
from tailwise.jobs.api.model import Model, fitted_model
from tailwise.jobs.api.settings import Settings, config_from
from tailwise.jobs.config import Config
from tailwise.jobs.engines.ray import local_cores
from tailwise.jobs.lake import Record
from tailwise.jobs.memory import MemoryWorkspace
from tailwise.jobs.preparation.frames import Events, Ids, as_frame, read_events
from tailwise.jobs.preparation.in_memory import MemoryData, dataset_of
from tailwise.jobs.preparation.scores import score_column
from tailwise.jobs.training.learning import untrained
from tailwise.jobs.training.workspace import train_models
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import named_roles
from tailwise.pipelines.settings import InputSettings
from tailwise.recmodels.compute.devices import own_torch_state
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.evaluation.measure import Measurement, measure
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.models.store import Stored


def rerank(
    frame: object,
    scores: object,
    settings: Settings | None = None,
    *,
    later: object = None,
    items: object = None,
    users: object = None,
    config: str | Path | None = None,
) -> Model:
    """Debias any system's frame of user, item and score, given the frame of events that it learned from.

    ``later`` events choose the least biased re-ranker within ``compare.budget``. Without them, set ``rerank.strength``
    or the exposure. Nothing is trained.
    """
    asked, events = config_from(None, config, settings), as_frame(frame)
    check_supported(asked)
    check_request(asked, later is not None)
    given, read = _read_scores(as_frame(scores), asked), read_events(events, asked.input)
    if later is not None:
        read = _joined(read, read_events(as_frame(later), asked.input), given["user_id"])
    per_user = int(np.median(pc.value_counts(given["user_id"]).field("counts")))
    base = base_config(asked, "frame", per_user, ["frame"] * (later is not None))
    data = replace(dataset_of(read, base), described=attributes_given(asked, items, users), scores=given)
    workspace = MemoryWorkspace(data)
    with own_torch_state(local_cores(asked.ray)):
        train_models(workspace, [base])
        chosen, verdict = at_strength(base), list[str]()
        if later is not None and asked.rerank.strength is None:
            chosen, verdict = _chosen(data, workspace.fitted(data).stored)
        train_models(workspace, [chosen])
        measured = workspace.measures(data := workspace.run_of(chosen))
        stored, scored = workspace.fitted(data).stored, workspace.fitted(data).scored
    library = events.implementation.value
    card = Card(
        config=chosen.portable(), library=library, dataset=data.summary, search=None, verdict=verdict, **measured
    )
    return fitted_model(stored, data, card, scored)


def _read_scores(frame: "nw.DataFrame[Any]", config: Config) -> pa.Table:
    name, ranked = score_column(frame.columns, config.rerank.score)
    settings = InputSettings(user=config.rerank.user, item=config.rerank.item, missing_ids=config.input.missing_ids)
    try:
        roles = named_roles([each for each in frame.columns if each != name], settings)
    except InputError as error:
        raise InputError(str(error).replace("input.", "rerank.")) from error
    user, item = ([each for each in frame.columns if each != name][roles[role]] for role in ("user", "item"))
    read = read_events(frame.select(user, item, name), settings.model_copy(update={"weight": name}))
    ids = read.users.texts.take(read.rows["user"]), read.items.texts.take(read.rows["item"])
    values = pc.multiply(read.rows["weight"].cast(pa.float64(), safe=False), -1 if ranked else 1)
    if values.null_count == len(values):
        raise InputError(f"no row has a score in column {name}")
    if values.null_count:
        warnings.warn(f"{values.null_count:,} rows have no score, and are left out", stacklevel=3)
    return pa.table([*ids, values], ["user_id", "item_id", "score"]).drop_null()


def _joined(log: Events, later: Events, scored: pa.ChunkedArray) -> Events:
    """Put the later events of users who have scores after the log, marked as ``later``."""
    if set(log.rows.column_names) != set(later.rows.column_names):
        raise InputError("the later events must have the same columns as the log")
    own = later.rows.filter(pc.is_in(later.users.texts.take(later.rows["user"]), scored.unique()))
    columns, ids = {}, []
    for role, before, after in (("user", log.users, later.users), ("item", log.items, later.items)):
        if before.given.type != after.given.type:
            raise InputError(f"the log's {role}s are {before.given.type}, and the later events' {after.given.type}")
        both, numbers = Ids.of(*(pa.concat_arrays([getattr(before, n), getattr(after, n)]) for n in ("texts", "given")))
        columns[role] = numbers[len(before.texts) + own[role].to_numpy()]
        ids.append(both)
    own = pa.table({name: columns.get(name, own[name]) for name in log.rows.column_names})
    rows = pa.concat_tables([log.rows, own], promote_options="permissive")
    return Events(rows.append_column("later", pa.array(np.arange(len(rows)) >= len(log.rows))), *ids)


def _on_top(data: MemoryData, first: Stored) -> Stored:
    """Put the config's re-ranker on the given scores."""
    if not data.config.model.takes_over:
        return first
    model = untrained(data)
    model.take_over(first.model, first.knob)
    model.observe(data.open_shards())
    return replace(first, model=model.eval(), knob=data.config.model.knobs[0])


def _swept(data: MemoryData, stored: Stored, part: Part, knobs: tuple[float, ...]) -> tuple[list[Point], Measurement]:
    subject = Scored(stored.model.ranker(), knobs)
    found = measure(subject, data.protocol(part), data.open_shards(), data.config.compare.accuracy)
    return found.points(knobs), found


def _chosen(data: MemoryData, first: Stored) -> tuple[Config, list[str]]:
    """Choose on validation as `compare` does, and let test judge the choice."""
    base, settings, field = data.config, data.config.compare, []
    rule = Rule(settings, _swept(data, first, Part.VALIDATION, (0.0,))[0][0])
    if not rule.accuracy(rule.base):
        raise InputError("the scores hit no later event, so there is no accuracy to protect; check their ids")
    for name in settings.methods or RERANKERS:
        config = base.updated({"model.method": name})
        stored = _on_top(replace(data, config=config), first)
        field += [(point, config, stored) for point in _swept(data, stored, Part.VALIDATION, config.model.knobs)[0]]
    best = rule.best([point for point, _, _ in field])
    if not rule.qualifies(best):
        return base, [advice(rule, None)[1][0], "Keep the scores as they are, or raise compare.budget."]
    _, config, stored = next(each for each in field if each[0] is best)
    test = _changes(
        settings.bias, _swept(data, first, Part.TEST, (0.0,)), _swept(data, stored, Part.TEST, (best["knob"],))
    )
    knob = (config.model.knob or "").rpartition(".")[2]
    stands, said = advice(
        rule, {"name": config.model.name, "role": "method", "knob_name": knob, "chosen": best, "test": test}
    )
    return config.updated({"model.fixed_knob": best["knob"]}) if stands else base, said


def _changes(bias: str, base: tuple[list[Point], Measurement], own: tuple[list[Point], Measurement]) -> Record:
    """Give the relative changes on test. Those of accuracy have intervals, paired by user."""
    before, after = base[1].estimates(), own[1].estimates()
    return {name: {"change": after[name].change_from(before[name])} for name in (bias, *base[1].accuracy)}
