"""``tailwise.fit`` and ``tailwise.rerank``: from frames to a measured model, in this process."""

import warnings
from dataclasses import replace
from pathlib import Path

from tailwise.jobs.analysis.comparison.candidates import candidates
from tailwise.jobs.analysis.comparison.contest import contest
from tailwise.jobs.analysis.comparison.verdict import NEAREST_MISSES
from tailwise.jobs.analysis.reranking import base_config, check_request, choose_reranker
from tailwise.jobs.api.display import Card
from tailwise.jobs.api.model import Model, described, fitted_model
from tailwise.jobs.api.settings import Settings, config_from
from tailwise.jobs.config import Config
from tailwise.jobs.config.scopes import check_in_memory
from tailwise.jobs.engines.ray import local_cores
from tailwise.jobs.lake.attributes import Role
from tailwise.jobs.memory import MemoryWorkspace
from tailwise.jobs.preparation.frames import Events, read_events
from tailwise.jobs.preparation.in_memory import dataset_of
from tailwise.jobs.preparation.score_frames import read_scores, scores_per_user, with_later
from tailwise.jobs.preparation.tables import as_frame
from tailwise.jobs.serving.policies import check_reach
from tailwise.jobs.training.preconditions import check_resources
from tailwise.jobs.training.resolving import chosen_config
from tailwise.jobs.training.searching import AutoResult
from tailwise.jobs.training.workspace import fit_for_serving, search_model, train_models
from tailwise.recmodels.compute.devices import own_torch_state
from tailwise.recmodels.data.attributes import Attributes

_NO_TABLE = "Keep the scores as they are, or raise compare.budget."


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

    ``settings``, ``preset`` and the file ``config`` are the command's. With no ``model`` key, it is the default model.
    ``items`` and ``users`` are frames of their attributes.
    """
    given, events = config_from(preset, config, settings), as_frame(frame)
    check_in_memory(given, "fit", "run(frame)")
    check_resources(given)
    read = read_events(events, given.input, first=True)
    workspace = MemoryWorkspace(replace(dataset_of(read, given), described=_attributes(given, read, items, users)))
    with own_torch_state(local_cores(given.ray)):
        found = search_model(workspace, given) if given.automatic else None
        chosen = chosen_config(given, found["settings"]) if found else given
        search: AutoResult | None = {**found, "searched": True, "model": chosen.model.title} if found else None
        model = _model(workspace, chosen, events.implementation.value, search, [])
    for warning in model.warnings:
        warnings.warn(warning, stacklevel=2)
    return model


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
    check_request(asked, later is not None)
    check_in_memory(asked, "rerank", "rerank(frame, scores)")
    read = read_events(events, asked.input, first=True)
    given = read_scores(as_frame(scores), asked, read)
    if later is not None:
        read = with_later(read, read_events(as_frame(later), asked.input), given["user_id"])
    base = base_config(asked, "frame", scores_per_user(given), ["frame"] * (later is not None))
    data = replace(dataset_of(read, base), described=_attributes(asked, read, items, users), scores=given)
    workspace = MemoryWorkspace(data)
    with own_torch_state(local_cores(asked.ray)):
        field = candidates(base, controls=())
        chosen, judgement = choose_reranker(base, lambda: contest(workspace, workspace, field, misses=False))
        verdict = [_NO_TABLE if line == NEAREST_MISSES else line for line in judgement["verdict"]] if judgement else []
        return _model(workspace, chosen, events.implementation.value, None, verdict)


def _model(
    workspace: MemoryWorkspace, config: Config, library: str, search: AutoResult | None, verdict: list[str]
) -> Model:
    """Fit and measure the chosen config, give it its final fit, and write its card."""
    train_models(workspace, [config])
    measured = workspace.measures(run := workspace.run_of(config))
    card = Card(
        config=config.portable(), library=library, dataset=run.summary, search=search, verdict=verdict, **measured
    )
    run = replace(run, final=fit_for_serving(workspace, run))
    return fitted_model(workspace.fitted(run).stored, run, card)


def _attributes(config: Config, log: Events, items: object, users: object) -> dict[Role, Attributes]:
    """Read the frames of attributes, and check the rules against them."""
    found = (
        described(Attributes(), items, "item", config, log.items.texts),
        described(Attributes(), users, "user", config, log.users.texts),
    )
    check_reach(config, *found)
    return {"item": found[0], "user": found[1]}
