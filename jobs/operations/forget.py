"""The forget job: users leave every table and model, and stay out when old files are delivered again."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypedDict

import pyarrow as pa

from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore, Step, ids
from tailwise.jobs.lake.catalogue import CATALOGUE, SCHEMAS
from tailwise.jobs.lake.deliveries import STREAMS
from tailwise.jobs.lake.runs import run_rows
from tailwise.jobs.serving.policies import write_policy
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import remove_folder, write_whole
from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.dataset import FINAL, FRESH
from tailwise.recmodels.policy.policy import load_policy

_BY_USER = [name for name, table in reversed(CATALOGUE.items()) if table.by_user]
"""What is made from a table goes before it."""


class ForgetResult(TypedDict):
    """How many users were named, and what went with them."""

    users: int
    rows: dict[str, int]
    """How many each table lost."""
    models: int
    """How many had a vector of one of the users."""


def forget(context: Context, user_ids: Sequence[str]) -> ForgetResult:
    """Remove users. Each step can be repeated, so the same command finishes what a crash left undone."""
    lake, users = context.lake, sorted({user.strip() for user in user_ids} - {""})
    lake.check_exists()
    if not users:
        raise InputError("name the users to forget, or give --file with an id on each line")
    for stream in STREAMS:
        stream.record(lake)
    hashes = [hashlib.sha256(user.encode()).hexdigest() for user in users]
    times = {row["user_hash"]: row["forgotten_at"] for row in lake.records("forgotten")}
    times |= dict.fromkeys(hashes, datetime.now(UTC))
    lake.replace("forgotten", [pa.table([list(times), list(times.values())], schema=SCHEMAS["forgotten"])])

    with context.terminal.bar("forget"):
        rows = _delete_rows(context, users)
        _pin_again(lake)
        models = _clear_models(lake, users)
    for folder in (lake.checkpoints, lake.tuning / "checkpoints"):
        remove_folder(folder)
    lake.finish("forget", ids.digest(hashes), Step({}, {"events_version": lake.data_version("events") or 0}))
    return {"users": len(users), "rows": rows, "models": models}


def _delete_rows(context: Context, users: list[str]) -> dict[str, int]:
    from tailwise.jobs.preparation.daily_counts import keep_counts
    from tailwise.pipelines import forgetting

    tables, counts = context.tables(), {}
    matches = dict.fromkeys(_BY_USER, forgetting.by_id(tables.spark, users))
    for name, match in (matches | {"rejects": forgetting.in_raw_text(tables.spark, users)}).items():
        if (rows := tables.read_if_any(name)) is not None and (found := match.count(rows)):
            tables.delete(name, match.given, match.condition)
            counts[name] = found
    for stream in STREAMS:
        if context.lake.version(stream.table) is not None:
            keep_counts(context, stream)
    return counts


def _pin_again(lake: LakeStore) -> None:
    """Point every run at the new sequences, or it would write the users' rows anew. Nothing else changes those."""
    version = lake.data_version("sequences")
    if any(row["sequences_version"] != version for row in run_rows(lake)):
        rows = lake.read("runs").to_pylist()  # with their configs as they were stored
        lake.replace("runs", [pa.Table.from_pylist([row | {"sequences_version": version} for row in rows])])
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
