"""The policy of a run's lists: what the lake and the config ask for, and where workers and readers find it."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tailwise.jobs.config import Config
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.attributes import attributes, blocks
from tailwise.jobs.lake.inputs import IdLists
from tailwise.jobs.lake.run_data import RunData
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import remove_folder, write_whole
from tailwise.recmodels.data.attributes import Attributes, indices_in
from tailwise.recmodels.data.groups import GROUPS
from tailwise.recmodels.policy.conditions import Boost, Conditions
from tailwise.recmodels.policy.filter import Filter
from tailwise.recmodels.policy.policy import FOLDER, Policy
from tailwise.recmodels.policy.stock import check_stock_words, commonest, in_stock
from tailwise.recmodels.policy.value import item_values
from tailwise.recmodels.settings.placements import PlacementSettings

if TYPE_CHECKING:
    from tailwise.recmodels.bulk import BulkRequest


def policy_of(lake: LakeStore, config: Config, lists: IdLists) -> Policy:
    items, users = attributes(lake, "item"), attributes(lake, "user")
    check_rules(config, items, users)
    return Policy(
        config.rules,
        items,
        users,
        allow=lists.allow,
        block=lists.block,
        blocked=tuple(sorted(blocks(lake))),
        exclude_seen=config.exclude_seen,
        placements=config.own_placements,
    )


def check_rules(config: Config, items: Attributes, users: Attributes) -> None:
    """Refuse rules, placements, floors and caps that name a column which is not there."""
    rules, recommend = config.rules, config.recommend
    try:
        Filter(rules, items)
        item_values(rules, items)
        check_stock_words(items, rules.available)
    except ValueError as error:
        raise InputError(str(error)) from error
    for name, own in config.own_placements.items():
        try:
            _check_placement(own, items)
        except ValueError as error:
            raise InputError(f"placements.{name}: {error}") from error
    for name in set(rules.visible.values()) - users.columns.keys():
        known = f"have only {', '.join(users.columns)}" if users.columns else "have none; add them with --users"
        raise InputError(f"rules.visible names the attribute {name!r}, but users {known}")
    if rules.diversity and not len(items):
        raise InputError("rules.diversity needs the features of items; add a catalogue with --items")
    for name in (*recommend.floors, *recommend.caps):
        if name not in (*GROUPS, "new") and name.partition("=")[0].strip() not in items.columns:
            raise InputError(
                f"recommend.floors and recommend.caps take {', '.join(GROUPS)}, new, or COLUMN or COLUMN=VALUE of the "
                f"catalogue, which has {', '.join(items.columns) or 'no columns'}; {name!r} is none of these"
            )


def check_reach(config: Config, items: Attributes, users: Attributes) -> None:
    """Do as ``check_rules``, and refuse a rule that would leave most lists empty."""
    check_rules(config, items, users)
    rules = config.rules
    if rules.available and not in_stock(items, rules.available).any():
        column = items.columns.get(rules.available) or items.columns[rules.available.partition("=")[0].strip()]
        raise InputError(
            f"rules.available={rules.available} leaves no item to list: the column has {commonest(column)}"
        )
    for name, attribute in rules.visible.items():
        ours, theirs = items.columns[name], users.columns[attribute]
        if ours.lengths.all() and theirs.holds(ours.coded()[1].to_pylist()).mean() < 0.5:
            raise InputError(
                f"rules.visible leaves most users no item: the catalogue's {name} has {commonest(ours)}, "
                f"and the users' {attribute} has {commonest(theirs)}. Spell them alike"
            )


def _check_placement(placement: PlacementSettings, items: Attributes) -> None:
    conditions = Conditions(items)
    conditions.met(placement.filter)
    conditions.gains(cast(Sequence[Boost], placement.boost))
    for name in (placement.most_per or {}).keys() - items.columns.keys():
        raise ValueError(f"most_per names the column {name!r}, which the catalogue lacks")
    if placement.diversity and not len(items):
        raise ValueError("diversity needs the features of items; add a catalogue with --items")


def shapes_lists(run: RunData, policy: Policy) -> bool:
    """Tell whether a run's lists can be other than its model's own best items."""
    settings, rules = run.config.recommend, policy.rules
    if run.config.model.ranks_candidates or run.config.exclude_seen == "mostly":
        return True
    if settings.allocates or settings.explore or rules.available or rules.value or rules.by_list:
        return True
    new_items = len(policy.items) and (indices_in(policy.items.ids, run.known_items()["item_id"]) < 0).any()
    return bool(new_items or policy.block or policy.blocked) or policy.allow is not None


def request_of(config: Config, pairs: int) -> "BulkRequest":
    """Give what a config asks of all users' lists together, where there are so many users × items."""
    from tailwise.recmodels.bulk import BulkRequest
    from tailwise.recmodels.policy.exposure import Exposure

    own, groups = config.recommend, config.evaluate
    exposure = Exposure(own.min_exposure, own.max_exposure, own.floors, own.caps, groups.head_share, groups.tail_share)
    recall = own.recall if pairs > own.exact_up_to and not config.model.ranks_candidates else 1.0
    return BulkRequest(own.k, config.exclude_seen, exposure, own.explore, own.explore_rare, recall)


def measured_request_of(config: Config, pairs: int) -> "BulkRequest":
    """Give the request for lists that are to be measured. They are exact, unless floors or caps need an index."""
    return request_of(config, pairs if config.recommend.allocates else 0)


def write_policy(folder: Path, policy: Policy) -> None:
    for name, data in policy.files():
        write_whole(folder / FOLDER / name, data)


@contextmanager
def staged(lake: LakeStore, policy: Policy) -> Iterator[Path]:
    """Put a policy where workers can read it, until the block ends."""
    folder = lake.scratch / f"lists-{uuid.uuid4().hex}"
    try:
        write_policy(folder, policy)
        yield folder
    finally:
        remove_folder(folder)
