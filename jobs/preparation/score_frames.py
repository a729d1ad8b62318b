"""Reading frames of another system's scores, and of the later events that judge them."""

import warnings
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.config import Config
from tailwise.jobs.preparation.frames import Events, Ids, layout_of, read_events
from tailwise.jobs.preparation.joining import Match, respelt
from tailwise.jobs.preparation.score_columns import PADDING_FROM, PADDING_IDS, check_match, check_order, scored
from tailwise.pipelines.errors import InputError


def read_scores(frame: "nw.DataFrame[Any]", config: Config, log: Events) -> pa.Table:
    """Read ``user_id, item_id, score``, of which more is better, with the ids as the log spells them."""
    settings = scored(config, partial(layout_of, frame))
    read = read_events(frame, settings)
    users, items = (
        respelt(own.texts, known.texts) for own, known in ((read.users, log.users), (read.items, log.items))
    )
    numbers = {
        name: read.rows[name].cast(pa.float64(), safe=False)
        for name in ("weight", "sequence")
        if getattr(settings, name)
    }
    score = numbers["weight"] if settings.weight else pc.negate(numbers["sequence"])
    rows = pa.table(
        {"user_id": users.take(read.rows["user"]), "item_id": items.take(read.rows["item"]), "score": score}
    )
    rows = rows.append_column("rank", numbers.get("sequence", score))
    padding = pa.array(PADDING_IDS).filter(log.items.numbers_of(pa.array(PADDING_IDS)) < 0)
    rows = rows.filter((pc.abs(pc.field("score")) < PADDING_FROM) & ~pc.field("item_id").isin(padding))
    if not len(rows):
        raise InputError(f"no row has a score in column {settings.weight or settings.sequence}")
    if len(rows) < len(score):
        warnings.warn(
            f"{len(score) - len(rows):,} rows have no score or only pad a list, and are left out", stacklevel=3
        )
    if settings.weight and settings.sequence:
        by_user = rows.sort_by("rank").group_by("user_id", use_threads=False)
        ends = by_user.aggregate([("score", "first"), ("score", "last")])
        leads = ends["score_first"].to_numpy() - ends["score_last"].to_numpy()
        check_order(settings, int((leads > 0).sum()), int((leads < 0).sum()))
    check_match(Match.of("user", rows["user_id"].combine_chunks(), log.users.texts))
    check_match(Match.of("item", rows["item_id"].combine_chunks(), log.items.texts))
    return rows.drop_columns("rank")


def scores_per_user(scores: pa.Table) -> int:
    """Give the median number of a user's scores."""
    return int(np.median(pc.value_counts(scores["user_id"]).field("counts")))


def with_later(log: Events, later: Events, users: pa.ChunkedArray) -> Events:
    """Put the later events of users who have scores after the log, marked as ``later``."""
    if set(log.rows.column_names) != set(later.rows.column_names):
        raise InputError("the later events must have the same columns as the log")
    own = later.rows.filter(pc.is_in(later.users.texts.take(later.rows["user"]), users.unique()))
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
