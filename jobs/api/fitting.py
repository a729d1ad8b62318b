"""``tailwise.fit``: from a frame to a measured model, in this process."""

import warnings
from dataclasses import replace
from pathlib import Path

from tailwise.jobs.api.card import Card
from tailwise.jobs.api.model import Model, described, fitted_model
from tailwise.jobs.api.settings import Settings, config_from
from tailwise.jobs.config import Config
from tailwise.jobs.config.scopes import check_in_memory
from tailwise.jobs.engines.ray import local_cores
from tailwise.jobs.lake.attributes import Role
from tailwise.jobs.memory import MemoryWorkspace
from tailwise.jobs.preparation.frames import as_frame, read_events
from tailwise.jobs.preparation.in_memory import dataset_of
from tailwise.jobs.serving.policies import check_rules
from tailwise.jobs.training.preconditions import check_resources
from tailwise.jobs.training.resolving import chosen_config
from tailwise.jobs.training.searching import UNSEARCHED
from tailwise.jobs.training.workspace import fit_for_serving, search_model, train_models
from tailwise.recmodels.compute.devices import own_torch_state
from tailwise.recmodels.data.attributes import Attributes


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
    check_in_memory(given, "fit", "run(frame)")
    check_resources(given)
    data = dataset_of(read_events(events, given.input), given)
    workspace = MemoryWorkspace(replace(data, described=attributes_given(given, items, users)))
    with own_torch_state(local_cores(given.ray)):
        found = search_model(workspace, given) if given.automatic else None
        chosen = chosen_config(given, found["settings"] if found else UNSEARCHED) if given.automatic else given
        train_models(workspace, [chosen])
        measured = workspace.measures(run := workspace.run_of(chosen))
        run = replace(run, final=fit_for_serving(workspace, run))
    for warning in measured["warnings"]:
        warnings.warn(warning, stacklevel=2)
    card = Card(
        config=chosen.portable(),
        library=events.implementation.value,
        dataset=data.summary,
        search={**found, "searched": True, "model": chosen.model.title} if found else None,
        verdict=[],
        **measured,
    )
    return fitted_model(workspace.fitted(run).stored, run, card)


def attributes_given(config: Config, items: object, users: object) -> dict[Role, Attributes]:
    """Read the frames of attributes, and check the rules against them."""
    found = described(Attributes(), items, "item", config), described(Attributes(), users, "user", config)
    check_rules(config, *found)
    return {"item": found[0], "user": found[1]}
