"""The auto job: a config that names no model gets the one that a search on validation finds, once per lake."""

from dataclasses import replace

from tailwise.jobs.context import Context
from tailwise.jobs.lake import Step, ids
from tailwise.jobs.training.lake_workspace import LakeWorkspace
from tailwise.jobs.training.resolving import lake_choice, resolve_config, tonight
from tailwise.jobs.training.searching import UNSEARCHED, AutoResult, Found
from tailwise.jobs.training.workspace import search_model

_PROVISIONAL = Found(settings=UNSEARCHED, provisional=True)


def choose(context: Context) -> tuple[Context, AutoResult | None]:
    """Give the resolved context, and for a config that names no model the choice behind it."""
    config, lake = context.config, context.lake
    if not config.automatic:
        return resolve_config(context), None
    key, asked = context.dataset_id(), ids.chosen(config, "auto", "seed", "exclude_seen", "train")
    choice, step = lake_choice(lake), lake.steps("auto").get(key)
    again = config.auto.search_again and (step is None or step.settings != asked)
    found = search_model(LakeWorkspace(context), config) if choice in (None, _PROVISIONAL) or again else None
    choice = found or choice or _PROVISIONAL
    if found or not lake.steps("auto"):  # the first release's default too, which must outlast its runs
        lake.finish("auto", key, Step(asked, dict(choice), found["account"]["seconds"] if found else None))
    chosen = replace(context, config=tonight(context, choice["settings"]))
    return resolve_config(chosen), {**choice, "searched": bool(found), "model": chosen.config.model.title}
