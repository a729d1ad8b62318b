"""The auto job: a config that names no model gets the one that a search on validation finds, once per lake."""

import json
from dataclasses import replace
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from tailwise.jobs.config.trees import Tree
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record, Step, ids
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.training import lookup
from tailwise.jobs.training.curves import watching
from tailwise.jobs.training.preconditions import check_measurable
from tailwise.jobs.training.resolving import lake_choice, resolve_config, tonight
from tailwise.jobs.training.searching import (
    UNSEARCHED,
    Found,
    find_settings,
    given_exclude_seen,
    minutes_for,
    search_config,
)
from tailwise.pipelines.storage import read_whole, write_whole

_UNSEARCHED = {"settings": UNSEARCHED, "provisional": True}


class AutoResult(TypedDict):
    """The model that a config with no ``model`` key stands for in this lake."""

    settings: Tree
    searched: bool
    """Whether this command searched, rather than found an earlier choice."""
    model: str
    provisional: NotRequired[bool]
    account: NotRequired[Record]
    dataset_id: NotRequired[str]
    of_events: NotRequired[int]


def choose(context: Context) -> tuple[Context, AutoResult | None]:
    """Give the resolved context, and for a config that names no model the choice behind it."""
    config, lake = context.config, context.lake
    if not config.automatic:
        return resolve_config(context), None
    key, asked = context.dataset_id(), ids.chosen(config, "auto", "seed", "exclude_seen", "train")
    choice, step = lake_choice(lake), lake.steps("auto").get(key)
    again = config.auto.search_again and (step is None or step.settings != asked)
    found = _search(context) if choice in (None, _UNSEARCHED) or again else None
    choice = found or choice or _UNSEARCHED
    if found or not lake.steps("auto"):  # the first release's default too, which must outlast its runs
        lake.finish("auto", key, Step(asked, choice, found["account"]["seconds"] if found else None))
    chosen = replace(context, config=tonight(context, cast(Record, choice["settings"])))
    return resolve_config(chosen), cast(
        AutoResult, choice | {"searched": bool(found), "model": chosen.config.model.title}
    )


def _search(context: Context) -> Record | None:
    """Search on the latest events. None if no validation user can judge."""
    run = replace(lookup.latest_inputs(context), config=search_config(context.config))
    dataset = context.result_of("popularity", run.dataset_id, {})
    check_measurable(run, dataset)
    if not dataset["validation"]:
        return None
    minutes = minutes_for(context.config, dataset["events"])
    progress, shown = context.lake.scratch / f"auto-{run.run_id}.json", 0

    def show() -> None:
        nonlocal shown
        for line in json.loads(read_whole(progress))[shown:]:
            advance(shown := shown + 1, line)

    with context.terminal.bar(f"auto, for up to {minutes:.3g} minutes") as advance, watching(progress, show):
        asked = 60 * minutes, given_exclude_seen(context.config), progress
        found = context.engines.executor(run).call(_search_in_task, run, *asked)
    progress.unlink(missing_ok=True)
    return None if found is None else {**found, "dataset_id": run.dataset_id, "of_events": dataset["events"]}


def _search_in_task(
    run: RunInputs, threads: int, seconds: float, exclude_seen: bool | None, progress: Path
) -> Found | None:
    """Search in a worker, which adds a line to the file ``progress`` for each trial."""
    from tailwise.recmodels.compute.devices import use_threads

    use_threads(threads)
    lines = []

    def say(line: str) -> None:
        lines.append(line)
        write_whole(progress, json.dumps(lines).encode())

    return find_settings(run, seconds, exclude_seen, say)
