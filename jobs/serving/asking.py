"""The settings of the lists that a command asks for."""

import re
from dataclasses import replace

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree, merged
from tailwise.jobs.context import Context
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.attributes import Role
from tailwise.jobs.lake.inputs import IdLists
from tailwise.jobs.lake.list_settings import SECTIONS, ListSettings
from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.preparation.frames import id_column, trimmed_ids
from tailwise.jobs.preparation.prepare import everyone
from tailwise.jobs.preparation.tables import open_table
from tailwise.jobs.training.train import final_fit
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import USUAL_NAMES, plain_name
from tailwise.pipelines.logs.files import format_of
from tailwise.pipelines.logs.text import first_lines
from tailwise.pipelines.settings import InputSettings
from tailwise.pipelines.storage import path_of
from tailwise.recmodels.data.ids import PADDING


def by_config(context: Context, run_id: str, lists: IdLists | None = None) -> ListSettings:
    """Give the config's settings for a run's lists, and make the final fit and the dataset that those need.

    ``lists`` stand in for the config's files of ids.
    """
    lists, run = lists or item_lists(context.config), final_fit(context, run_id)
    users = run.dataset_id
    if context.config.recommend.users == "all":
        dataset = Dataset(everyone(context))
        dataset.popularity()
        users = dataset.shards()["dataset_id"]
    return ListSettings.of(run_id, context.config, lists, users, run.final)


def by_changes(context: Context, earlier: ListSettings, latest: bool = False) -> ListSettings:
    """Give some ``earlier`` settings with the changes that the command names. What it is silent on stays.

    Lists for all users move on to the lake's newest events if the command names that, or asks for the ``latest``.
    """
    given = given_keys(context)
    config, named = context.config.with_sections(_changed(earlier.sections, given)), given.get("recommend", {})
    check_similar(config)
    kept = earlier.id_lists(context.lake)
    lists = IdLists(
        *(getattr(kept, key) if kept and key not in named else _ids(config, key) for key in IdLists._fields)
    )
    if "users" in named or (latest and config.recommend.users == "all"):
        return by_config(replace(context, config=config), earlier.run_id, lists)
    if config == config.with_sections(earlier.sections) and kept in (None, lists):
        return earlier
    return ListSettings.of(earlier.run_id, config, lists, earlier.users, earlier.final)


def with_rules_of(context: Context, earlier: ListSettings) -> Context:
    """Give the config the rules of some ``earlier`` lists, but for those that the command names."""
    rules = _changed(earlier.sections, given_keys(context))["rules"]
    return replace(context, config=context.config.with_sections({"rules": rules}))


def given_keys(context: Context) -> Tree:
    """Give what the command itself says of lists."""
    given = ids.non_default(context.config, *SECTIONS) if context.given is None else context.given
    return {key: value for key, value in given.items() if key in SECTIONS}


def _changed(sections: Tree, given: Tree) -> Tree:
    """Apply keys. An empty value such as ``caps={}`` takes all of that key's entries away."""
    found = merged(sections, given)
    for name in ("recommend", "rules"):
        found[name] = found[name] | {key: {} for key, value in given.get(name, {}).items() if value == {}}
    return found


def item_lists(config: Config) -> IdLists:
    """Read the allowed and the blocked ids. This checks the other recommend settings too, for `run`."""
    check_similar(config)
    return id_lists(config)


def check_similar(config: Config) -> None:
    if config.recommend.similar and not config.model.parts.learns:
        raise InputError(f"recommend.similar needs item vectors, and {config.model.name} learns none")


def id_lists(config: Config) -> IdLists:
    return IdLists(_ids(config, "allow"), _ids(config, "block"))


def _ids(config: Config, key: str) -> tuple[str, ...] | None:
    path = getattr(config.recommend, key)
    return None if path is None else tuple(sorted(set(read_ids(f"recommend.{key}", path))))


def read_ids(name: str, path: str, role: Role = "item") -> list[str]:
    """Read text with an id on each line, or a table's column of ids."""
    usual, settings = {*USUAL_NAMES[role].split(), "id"}, InputSettings()

    def id_names(names: list[str]) -> list[str]:
        return [own for own in names if plain_name(own) in usual]

    if not (file := path_of(path)).exists():
        raise InputError(f"{name}: cannot read {path}: no such file")
    try:
        if format_of(file) == "text" and not file.is_dir():
            lines = [line.strip(PADDING) for line in first_lines(file, settings, None)]
            if len(header := re.split(r"[\t;,|]", "".join(lines[:1]))) == 1 or not id_names(header):
                return lines[len(id_names(header)) :]
        table = open_table(path, settings, lambda cells: bool(id_names(cells)))
        if len(columns := id_names(table.column_names) or table.column_names) > 1:
            raise InputError(f"it must have one column of {role} ids, not {', '.join(columns)}")
        return list(trimmed_ids(id_column(columns[0], table[columns[0]]), settings).drop_null().to_pylist())
    except (InputError, OSError) as error:
        raise InputError(
            f"{name}: {path}: {str(error).partition('; ')[0]}; save it as UTF-8, an id on each line"
        ) from error
