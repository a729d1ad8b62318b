"""The train job: the choice of a model, the run that a config describes, and its final fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import merged
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Step, ids, runs
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.preparation.dataset import check_trainable
from tailwise.jobs.training import lookup
from tailwise.jobs.training.lake_workspace import LakeWorkspace
from tailwise.jobs.training.resolving import lake_choice, resolve_config, tonight
from tailwise.jobs.training.searching import AutoResult, Found, default_model
from tailwise.jobs.training.workspace import fit_for_serving, search_model, train_models
from tailwise.recmodels.fitting.account import Account, stored_account
from tailwise.recmodels.settings.two_stage import TWO_STAGE
from tailwise.recmodels.training.progress import stored_curve


class TrainResult(TypedDict):
    """A finished run, and what validation chose for it."""

    run_id: str
    dataset_id: str
    model: str
    """The model's folder."""
    epochs: int
    best_epoch: int
    knob: float
    validation: float | None
    starts_from: str | None
    gate_correlation: float | None
    final_fit: bool
    by_likes: bool
    """Whether ``validation`` is the smoothed like rate under random traffic."""
    account: Account | None
    """Of a two-stage model."""


def choose(context: Context) -> tuple[Context, AutoResult | None]:
    """Give the resolved context. If the config names no model, look at the log once per lake, and give that choice too.

    The keys of ``auto`` that a later config gives change the default model's settings.
    """
    config, lake = context.config, context.lake
    if not config.automatic:
        return resolve_config(context), None
    key, asked = context.dataset_id(), ids.chosen(config, "auto", "seed", "exclude_seen", "train")
    choice, step = lake_choice(lake), lake.steps("auto").get(key)
    again = config.auto.search_again and (step is None or step.settings != asked)
    searched = again or choice is None or ("provisional" in choice and step is None)
    found = search_model(LakeWorkspace(context), config) if searched or choice is None else _with_budget(choice, config)
    if searched or found != choice or not lake.steps("auto"):  # the first release's default must outlast its runs
        lake.finish("auto", key, Step(asked, dict(found)))
    chosen = replace(context, config=tonight(context, found["settings"]))
    return resolve_config(chosen), {
        **_in_force(found, chosen.config),
        "searched": searched,
        "model": chosen.config.model.title,
    }


def _with_budget(choice: Found, config: Config) -> Found:
    """Put the keys of ``auto`` that a config changes into a lake's choice of the default model."""
    if choice["settings"]["model"].get("backbone") != TWO_STAGE:
        return choice
    given = {key: own for key, own in default_model(config).items() if own != default_model(Config()).get(key)}
    given |= {"reranker": config.auto.reranker} if "reranker" in config.auto.model_fields_set else {}
    return {**choice, "settings": merged(choice["settings"], {"model": given})}


def _in_force(choice: Found, config: Config) -> Found:
    """Give a choice as this config takes it, whose own keys win."""
    settings, hours = choice["settings"], config.train.live_hours
    found: Found = {**choice, "settings": settings | {"exclude_seen": config.exclude_seen}}
    if hours != settings.get("train", {}).get("live_hours"):
        found["settings"], found["turns_over"] = merged(found["settings"], {"train": {"live_hours": hours}}), False
    return found


def train(context: Context, final: bool = True) -> TrainResult:
    """Train the run that the config describes, resume it, or find it done. Without ``final``, skip its final fit."""
    check_trainable(context.config)
    context, _ = choose(context) if final else (context, None)
    (run_id,) = train_many(context, [context.config])
    row, folder = runs.finished_run(context.lake, run_id, run_id), context.lake.model(run_id)
    chosen = stored_curve(folder)[row["best_epoch"] - 1]
    return TrainResult(
        run_id=run_id,
        dataset_id=row["dataset_id"],
        model=str(folder),
        epochs=row["epochs"],
        best_epoch=row["best_epoch"],
        knob=row["knob"],
        validation=row["validation"],
        starts_from=runs.starts(context.lake).get(run_id),
        gate_correlation=chosen.gate_correlation,
        final_fit=final and final_fit(context, run_id).final,
        by_likes=chosen.by_likes,
        account=stored_account(folder),
    )


def train_many(context: Context, configs: Sequence[Config]) -> list[str]:
    """Train, resume or find each config's run, and give their ids."""
    train_models(LakeWorkspace(context), configs)
    dataset_id = context.dataset_ids()
    return [ids.run_id(config, dataset_id(config)) for config in configs]


def final_fit(context: Context, run_id: str) -> RunInputs:
    """Give the inputs to serve a run from. First fit it to all events, where that is wanted and not done."""
    run = lookup.trained(context, run_id)
    return replace(run, final=fit_for_serving(LakeWorkspace(context), run))
