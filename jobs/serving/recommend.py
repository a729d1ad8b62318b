"""The recommend job: top lists, a fallback list and similar items, in the log's own ids."""

from dataclasses import replace
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.inputs import IdLists, RunInputs
from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.preparation.prepare import everyone
from tailwise.jobs.serving.policies import followed, policy_of
from tailwise.jobs.serving.results import KnownIds, ListCounts, RecommendResult
from tailwise.jobs.training.refit import served
from tailwise.jobs.training.resolving import resolve_config
from tailwise.jobs.training.train import final_fit
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import path_of
from tailwise.recmodels.policy.policy import Policy


def recommend(context: Context, run_id: str | None = None, lists: IdLists | None = None) -> RecommendResult:
    """Write a run's lists, unless the same settings have done so. ``lists`` stand in for the config's files of ids."""
    context = resolve_config(context, run_id)
    lists, run = lists or item_lists(context.config), final_fit(context, served(context, run_id))
    notes, data = _check_lists(run, lists), histories(context, run)
    settings = ids.chosen(context.config, "recommend", "exclude_seen", "rules") | followed(context.lake)
    settings |= {"lists": ids.digest(lists), "users": data.dataset_id} | ({"final": True} if run.final else {})
    step = context.lake.steps("recommend").get(run.run_id)
    # Making the policy checks the rules, which must come before the step is opened again.
    policy = None if step and step.settings == settings else policy_of(context.lake, context.config, lists)
    if step and policy is not None:  # the settings of live lists must outlast a rewrite that dies
        context.lake.copy_step("recommend", run.run_id, to="rewrite")
    try:
        counts = context.once("recommend", run.run_id, settings, lambda: _written(context, data, policy or Policy()))
    except InputError:  # limits that cannot be met are refused before any table is replaced
        if step and policy is not None:
            context.lake.copy_step("rewrite", run.run_id, to="recommend")
        raise
    place = {"run_id": run.run_id, "table": context.lake.path("recommendations")}
    return cast(RecommendResult, {**place, **counts, **notes, "final_fit": run.final})


def _written(context: Context, data: RunInputs, policy: Policy) -> ListCounts:
    with context.terminal.bar("recommend", data.shards) as advance:
        from tailwise.jobs.serving.writing import write_lists

        return write_lists(context, data, policy, advance)


def item_lists(config: Config) -> IdLists:
    """Read the allowed and the blocked ids. This checks the other recommend settings too, for `run`."""
    if config.recommend.similar and not config.model.parts.learns:
        raise InputError(f"recommend.similar needs item vectors, and {config.model.name} learns none")
    return id_lists(config)


def id_lists(config: Config) -> IdLists:
    return IdLists(_ids("recommend.allow", config.recommend.allow), _ids("recommend.block", config.recommend.block))


def _ids(key: str, path: str | None) -> tuple[str, ...] | None:
    return None if path is None else tuple(sorted(set(read_ids(key, path))))


def read_ids(name: str, path: str) -> list[str]:
    try:
        lines = path_of(path).read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise InputError(f"{name}: cannot read {path}: {error.strerror or 'no such file'}") from error
    except UnicodeError as error:
        raise InputError(f"{name}: {path} must be UTF-8 text with an id on each line") from error
    return [line for raw in lines if (line := raw.strip(" \t\xa0\r"))]


def histories(context: Context, run: RunInputs) -> RunInputs:
    """Give the run with the dataset of the users who are served."""
    if context.config.recommend.users == "dataset":
        return run
    dataset = Dataset(everyone(context))
    items, shards = dataset.popularity(), dataset.shards()
    versions = {"item_popularity": items["version"], "sequences": shards["version"]}
    return replace(run, dataset_id=dataset.id, versions=versions, shards=shards["shards"])


def _listable(run: RunInputs) -> list[pa.Array]:
    return [run.known_items()["item_id"].combine_chunks(), run.attributes("item").ids]


def _check_lists(run: RunInputs, lists: IdLists) -> dict[str, KnownIds]:
    found = {}
    for name, listed in lists._asdict().items():
        if listed is not None:
            known = pc.is_in(pa.array(listed, pa.string()), pa.concat_arrays(_listable(run)))
            found[name] = KnownIds(known=pc.sum(known).as_py() or 0, ids=len(listed))
    if "allow" in found and not found["allow"]["known"]:
        raise InputError("recommend.allow names no item that the model knows; it must have an id on each line")
    return found
