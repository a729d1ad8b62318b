"""The forget job: users leave every table and model, and stay out when old files are delivered again."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from tailwise.jobs import ids
from tailwise.jobs.context import Context
from tailwise.jobs.deliveries import EVENTS, IMPRESSIONS
from tailwise.jobs.lake import Lake, Record, Step
from tailwise.jobs.status import check_exists
from tailwise.jobs.tables import SCHEMAS
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.places import remove_folder, write_whole
from tailwise.recmodels.data.dataset import FINAL

_BY_USER = ("recommendations", "scores", "user_metrics", "sequences", "users", "impressions", "events")


def forget(context: Context, user_ids: Sequence[str]) -> Record:
    """Each step can be repeated, so the same command finishes what a crash left undone."""
    lake, users = context.lake, sorted({user.strip() for user in user_ids} - {""})
    check_exists(lake)
    if not users:
        raise InputError("name the users to forget, or give --file with an id on each line")
    for stream in (EVENTS, IMPRESSIONS):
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
    from pyspark.sql import functions as F

    from tailwise.jobs.daily_rows import keep_counts

    tables, counts = context.tables(), {}
    given = tables.spark.createDataFrame(pa.table({"user_id": users}))
    # A rejected row has only its text, so it goes if the id stands in it as a word, however CSV or JSON spells it.
    spelt = tables.spark.createDataFrame(pa.table({"user_id": sorted(set().union(*map(_spellings, users)))}))
    quoted = F.regexp_replace("given.user_id", r"([^\p{L}\p{N}])", r"\\$1")
    word = F.concat(F.lit(r"(?<![\p{L}\p{N}])"), quoted, F.lit(r"(?![\p{L}\p{N}])"))
    matches = dict.fromkeys(_BY_USER, F.col("stored.user_id") == F.col("given.user_id"))
    matches["rejects"] = F.col("stored.raw").contains(F.col("given.user_id")) & F.regexp_like("stored.raw", word)
    for name, match in matches.items():
        rows, keys = tables.read_if_any(name), spelt if name == "rejects" else given
        if rows is not None and (found := rows.alias("stored").join(keys.alias("given"), match, "left_semi").count()):
            tables.delete(name, keys, match)
            counts[name] = found
    for stream in (EVENTS, IMPRESSIONS):
        if context.lake.version(stream.table) is not None:
            keep_counts(context, stream)
    return counts


def _spellings(user: str) -> set[str]:
    return {user, user.replace('"', '""'), *(json.dumps(user, ensure_ascii=only)[1:-1] for only in (False, True))}


def _pin_again(lake: Lake) -> None:
    """Or an old run would write the users' rows anew. Nothing else ever changes a dataset's sequences."""
    version, rows = lake.data_version("sequences"), lake.records("runs")
    if any(row["sequences_version"] != version for row in rows):
        lake.replace("runs", [pa.Table.from_pylist([row | {"sequences_version": version} for row in rows])])
    for key, step in lake.steps("shards").items():
        if step.result["version"] != version:
            lake.finish("shards", key, replace(step, result=step.result | {"version": version}))


def _clear_models(lake: Lake, users: list[str]) -> int:
    """How many had a vector of one of the users."""
    from tailwise.recmodels.store import served_folder, without_users

    folders, changed = lake.root / "models", 0
    for folder in list(folders.iterdir()) if folders.exists() else ():
        if not (folder / "model.json").exists():  # a training died as it wrote this
            remove_folder(folder)
            continue
        remove_folder(folder / f".{FINAL}")  # likewise
        if served_folder(folder) == folder:
            remove_folder(folder / FINAL)
        fits = dict.fromkeys((folder, served_folder(folder)))
        files = {fit / name: data for fit in fits for name, data in without_users(fit, users).items()}
        for file, data in files.items():
            write_whole(file, data)
        changed += bool(files)
    return changed
