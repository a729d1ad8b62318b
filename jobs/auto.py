"""The auto job: a config that names no model gets the one that a search on validation finds, once per lake."""

import json
import math
from dataclasses import replace
from typing import Any

from tailwise.jobs import ids, runs
from tailwise.jobs.context import Context
from tailwise.jobs.following import watching
from tailwise.jobs.lake import Record, Step
from tailwise.jobs.preconditions import check_measurable
from tailwise.jobs.settling import chosen_config, lake_choice, settled

_MINUTES, _PER_EVENTS = 1.25, 100_000
"""The default budget, which grows with the root of the events searched."""
_UNSEARCHED = {"settings": {"model": {"backbone": "als", "method": "none"}}, "provisional": True}
"""With no validation user nothing can be chosen, and this stands until there is one."""


def choose(context: Context) -> tuple[Context, Record | None]:
    """The settled context, and for a config that names no model the choice behind it."""
    config, lake = context.config, context.lake
    if not config.automatic:
        return settled(context), None
    key, asked = context.dataset_id(), ids.chosen(config, "auto", "seed", "exclude_seen", "train")
    choice, step = lake_choice(lake), lake.steps("auto").get(key)
    again = config.auto.search_again and (step is None or step.settings != asked)
    found = _search(context) if choice in (None, _UNSEARCHED) or again else None
    choice = found or choice or _UNSEARCHED
    if found or not lake.steps("auto"):  # the first release's default too, which must outlast its runs
        lake.finish("auto", key, Step(asked, choice))
    chosen = replace(context, config=chosen_config(config, choice["settings"]))
    return settled(chosen), choice | {"searched": bool(found), "model": chosen.config.model.title}


def _search(context: Context) -> Record | None:
    """None if no validation user can judge."""
    settings = context.config.auto
    exclude_seen = context.config.exclude_seen if "exclude_seen" in context.config.model_fields_set else None
    run = runs.latest_inputs(context)
    run = replace(
        run, config=run.config.updated({"exclude_seen": bool(exclude_seen), "train": {"catalogue": "training"}})
    )
    check_measurable(context, run)
    dataset = context.result_of("popularity", run.dataset_id, {})
    if not dataset["validation"]:
        return None
    events = min(dataset["events"], settings.sample_events)
    minutes = settings.minutes or _MINUTES * math.sqrt(max(events / _PER_EVENTS, 1))
    progress, shown = context.lake.scratch / f"auto-{run.run_id}.json", 0

    def show() -> None:
        nonlocal shown
        for line in json.loads(progress.read_text())[shown:]:
            advance(shown := shown + 1, line)

    with context.terminal.bar(f"auto, for up to {minutes:.3g} minutes") as advance, watching(progress, show):
        context.engines.start_ray()
        import ray

        from tailwise.jobs.engines.tasks import submit

        found: Record | None = ray.get(submit(_search_in_task, run, 1, 60 * minutes, exclude_seen, progress))
    progress.unlink(missing_ok=True)
    return found and found | {"dataset_id": run.dataset_id, "of_events": dataset["events"]}


def _search_in_task(*arguments: Any) -> Record | None:
    """Leaves the import of torch to the worker."""
    from tailwise.jobs.workers.searching import search_run

    return search_run(*arguments)
