"""The forget job: users leave every table and model, and stay out when old files are delivered again."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import pyarrow as pa

from tailwise.jobs.context import Context
from tailwise.jobs.errors import JobError
from tailwise.jobs.journal.entries import JournalError
from tailwise.jobs.journal.opening import journal_of
from tailwise.jobs.lake import LakeStore, Step
from tailwise.jobs.lake.announcement import announce
from tailwise.jobs.lake.catalogue import CATALOGUE
from tailwise.jobs.lake.deliveries import STREAMS
from tailwise.jobs.lake.forgotten import begin_forgetting, end_forgetting, forgotten, forgotten_lately, unfinished
from tailwise.jobs.lake.runs import pin_at_least
from tailwise.jobs.serving.policies import write_policy
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import remove_folder, write_whole
from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.dataset import FINAL, FRESH
from tailwise.recmodels.data.ids import as_spelt_in, spellings, user_hash
from tailwise.recmodels.policy.policy import load_policy

_BY_USER = [name for name, table in reversed(CATALOGUE.items()) if table.by_user]
"""What is made from a table goes before it."""
_OF_USERS = ("users", "user_attributes", "given_scores")


class ForgetResult(TypedDict):
    """How many users were named, and what went with them."""

    users: int
    not_found: list[str]
    """Those of them whom no table had. Should their old events still come, they stay out."""
    rows: dict[str, int]
    """How many each table lost."""
    models: int
    """How many had a vector of one of the users."""


def forget(context: Context, user_ids: Sequence[str]) -> ForgetResult:
    """Remove users. No answer holds them from the start, and any later night finishes what a crash left undone."""
    lake, named = context.lake, sorted({user.strip() for user in user_ids} - {""})
    lake.check_exists()
    if not named:
        raise InputError("name the users to forget, or give --file with an id on each line")
    # Once an id is gone, naming it again must not reach another user whose id is its twin.
    spelt, gone = [each for user in named for each in spellings(user)], forgotten(lake)
    known = lake.holding("user_id", spelt, *_OF_USERS) | {each for each in spelt if user_hash(each) in gone}
    users = {user: as_spelt_in(known, user) for user in named}
    rows, found, models = _remove(context, sorted({*users.values(), *unfinished(lake)}))
    try:
        if (journal := journal_of(lake, context.config.serve)) and (erased := journal.forget(forgotten_lately(lake))):
            rows["journal"] = erased
    except JournalError as error:
        raise JobError(f"the users have left the lake, but not yet the journal, so run this again: {error}") from error
    not_found = [user for user, own in users.items() if own not in found]
    return {"users": len(named), "not_found": not_found, "rows": rows, "models": models}


def finish_forgetting(context: Context) -> None:
    """Remove the users whose `forget` was cut short, if there are any."""
    if users := unfinished(context.lake):
        context.terminal.say(f"forget: first finishing the removal of {len(users):,} users, which was cut short")
        _remove(context, users)


def _remove(context: Context, users: list[str]) -> tuple[dict[str, int], set[str], int]:
    """Give the rows that each table lost, the users who had any, and the number of models that changed."""
    lake = context.lake
    for stream in STREAMS:
        stream.record(lake)
    begin_forgetting(lake, users)
    announce(lake)
    with context.terminal.bar("forget"):
        rows, found = _delete_rows(context, users)
        _pin_again(lake)
        models = _clear_models(lake, users)
    for folder in (lake.checkpoints, lake.tuning / "checkpoints"):
        remove_folder(folder)
    key = uuid.uuid4().hex  # naming the same users again must not put off the erasure that is due for them
    lake.finish("forget", key, Step({}, {"events_version": lake.data_version("events") or 0}))
    end_forgetting(lake)
    announce(lake)
    return rows, found, models


def _delete_rows(context: Context, users: list[str]) -> tuple[dict[str, int], set[str]]:
    from tailwise.jobs.preparation.daily_counts import keep_counts
    from tailwise.pipelines import forgetting

    tables, counts, found = context.tables(), {}, set[str]()
    matches = dict.fromkeys(_BY_USER, forgetting.by_id(tables.spark, users))
    for name, match in (matches | {"rejects": forgetting.in_raw_text(tables.spark, users)}).items():
        if (rows := tables.read_if_any(name)) is not None and (by_user := match.counts(rows)):
            tables.delete(name, match.given, match.condition)
            counts[name], found = sum(by_user.values()), found.union(filter(None, by_user))
    for stream in STREAMS:
        if context.lake.version(stream.table) is not None:
            keep_counts(context, stream)
    return counts, found


def _pin_again(lake: LakeStore) -> None:
    """Point every run at the new sequences, or it would write the users' rows anew. Nothing else changes those."""
    version = lake.data_version("sequences")
    pin_at_least(lake, "sequences", version or 0)
    for key, step in lake.steps("shards").items():
        if step.result["version"] != version:
            lake.finish("shards", key, replace(step, result=step.result | {"version": version}))


def _clear_models(lake: LakeStore, users: list[str]) -> int:
    """Erase the users' vectors, and count the models that had one."""
    from tailwise.recmodels.models.store import without_users

    folders, changed = lake.root / "models", 0
    for folder in list(folders.iterdir()) if folders.exists() else ():
        if not (folder / "model.json").exists():  # a training died as it wrote this
            remove_folder(folder)
            continue
        remove_folder(folder / f".{FINAL}")  # likewise
        for stage in (stage for stage in (FRESH, FINAL) if not (folder / stage / "model.json").exists()):
            remove_folder(folder / stage)
        fits = [folder, *(folder / stage for stage in (FRESH, FINAL) if (folder / stage / "model.json").exists())]
        files = {fit / name: data for fit in fits for name, data in without_users(fit, users).items()}
        if len((described := load_policy(folder)).users):
            staying = described.users.ids.filter(indices_in(described.users.ids, pa.array(users)) < 0)
            write_policy(folder, replace(described, users=described.users.of(staying)))
        for file, data in files.items():
            write_whole(file, data)
        changed += bool(files)
    return changed
