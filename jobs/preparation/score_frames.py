"""Reading frames of another system's scores, and of the later events that judge them."""

import warnings
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.config import Config
from tailwise.jobs.preparation.frames import Events, Ids, read_events
from tailwise.jobs.preparation.scores import score_column
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import named_roles
from tailwise.pipelines.settings import SHARED_INPUT, InputSettings


def read_scores(frame: "nw.DataFrame[Any]", config: Config) -> pa.Table:
    """Read ``user_id, item_id, score``, of which more is better."""
    name, ranked = score_column(frame.columns, config.rerank.score)
    shared = config.input.model_dump(include={*SHARED_INPUT})
    settings = InputSettings(**shared, user=config.rerank.user, item=config.rerank.item)
    try:
        roles = named_roles([each for each in frame.columns if each != name], settings)
    except InputError as error:
        raise InputError(str(error).replace("input.", "rerank.")) from error
    user, item = ([each for each in frame.columns if each != name][roles[role]] for role in ("user", "item"))
    read = read_events(frame.select(user, item, name), settings.model_copy(update={"weight": name}))
    ids = read.users.texts.take(read.rows["user"]), read.items.texts.take(read.rows["item"])
    values = pc.multiply(read.rows["weight"].cast(pa.float64(), safe=False), -1 if ranked else 1)
    if values.null_count == len(values):
        raise InputError(f"no row has a score in column {name}")
    if values.null_count:
        warnings.warn(f"{values.null_count:,} rows have no score, and are left out", stacklevel=3)
    return pa.table([*ids, values], ["user_id", "item_id", "score"]).drop_null()


def scores_per_user(scores: pa.Table) -> int:
    """Give the median number of a user's scores."""
    return int(np.median(pc.value_counts(scores["user_id"]).field("counts")))


def with_later(log: Events, later: Events, scored: pa.ChunkedArray) -> Events:
    """Put the later events of users who have scores after the log, marked as ``later``."""
    if set(log.rows.column_names) != set(later.rows.column_names):
        raise InputError("the later events must have the same columns as the log")
    own = later.rows.filter(pc.is_in(later.users.texts.take(later.rows["user"]), scored.unique()))
    columns, ids = {}, []
    for role, before, after in (("user", log.users, later.users), ("item", log.items, later.items)):
        if before.given.type != after.given.type:
            raise InputError(f"the log's {role}s are {before.given.type}, and the later events' {after.given.type}")
        both, numbers = Ids.of(*(pa.concat_arrays([getattr(before, n), getattr(after, n)]) for n in ("texts", "given")))
        columns[role] = numbers[len(before.texts) + own[role].to_numpy()]
        ids.append(both)
    own = pa.table({name: columns.get(name, own[name]) for name in log.rows.column_names})
    rows = pa.concat_tables([log.rows, own], promote_options="permissive")
    return Events(rows.append_column("later", pa.array(np.arange(len(rows)) >= len(log.rows))), *ids)
