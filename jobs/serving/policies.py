"""The policy of a run's lists: what the lake and the config ask for, and where workers and readers find it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tailwise.jobs.config import Config
from tailwise.jobs.lake import LakeStore, Record, ids
from tailwise.jobs.lake.attributes import attributes, blocks
from tailwise.jobs.lake.inputs import IdLists
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import remove_folder, write_whole
from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.policy.policy import FOLDER, Policy
from tailwise.recmodels.policy.rules import Rules

FOLLOWED = ("item_attributes", "user_attributes", "blocks")


def followed(lake: LakeStore) -> Record:
    """Identify the state of what live lists must follow, as far as the lake has any."""
    found: Record = {name: version for name in FOLLOWED[:2] if (version := lake.data_version(name)) is not None}
    return found | ({"blocks": ids.digest(sorted(blocked))} if (blocked := blocks(lake)) else {})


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
    )


def check_rules(config: Config, items: Attributes, users: Attributes) -> None:
    """Refuse rules that name a column which is not there, or that exploration would break."""
    rules, recommend = config.rules, config.recommend
    try:
        Rules(rules, items)
    except ValueError as error:
        raise InputError(str(error)) from error
    for name in set(rules.visible.values()) - users.columns.keys():
        known = f"have only {', '.join(users.columns)}" if users.columns else "have none; add them with --users"
        raise InputError(f"rules.visible names the attribute {name!r}, but users {known}")
    if rules.diversity and not len(items):
        raise InputError("rules.diversity needs the features of items; add a catalogue with --items")
    if recommend.explore and (recommend.allocates or rules.most_per or rules.visible):
        raise InputError(
            "an item drawn at random could break a floor, a cap, rules.most_per or rules.visible, "
            "so recommend.explore cannot go with those"
        )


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
