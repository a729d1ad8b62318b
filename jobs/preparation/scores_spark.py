"""The Spark half of reading another system's scores."""

from pyspark.sql import DataFrame

from tailwise.jobs.context import Context
from tailwise.jobs.lake.attributes import Role
from tailwise.jobs.preparation.admission import admitted
from tailwise.jobs.preparation.joining import Match
from tailwise.jobs.preparation.reading import read_source
from tailwise.jobs.preparation.score_columns import PADDING_FROM, PADDING_IDS, GivenResult, check_match, check_order
from tailwise.jobs.preparation.sources import LogSource
from tailwise.pipelines import scores
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.materializing import materialize


def read_scores(context: Context, source: LogSource, key: str) -> tuple[DataFrame, GivenResult]:
    """Give the rows of ``given_scores``, with their ids as the lake's log spells them."""
    tables, columns = context.tables(source.log.files), source.layout.columns
    read = read_source(tables.spark, context.engines.scratch, source)
    rows, _, forgotten = admitted(read.rows, read.counts, source.layout, context.lake, tables)
    rows = rows.where("reason IS NULL").select("user_id", "item_id", "weight", "sequence")
    roles: tuple[Role, ...] = ("user", "item")
    logged = {role: known for role in roles if (known := tables.read_if_any(f"{role}s")) is not None}
    for role, known in logged.items():
        rows = scores.respelt(rows, known, f"{role}_id")
    padding = set(PADDING_IDS) - context.lake.holding("item_id", list(PADDING_IDS), "items")
    rows = materialize(scores.unpadded(rows, sorted(padding) if logged else [], PADDING_FROM))
    if {"weight", "sequence"} <= columns.keys():
        check_order(source.settings, *scores.orders(rows))
    matches = [Match(role, *scores.overlap(rows, known, f"{role}_id")) for role, known in logged.items()]
    for match in matches:
        check_match(match)
    pairs, users, per_user = scores.sizes(rows := materialize(scores.given_scores(rows, key, "weight" not in columns)))
    if not pairs:
        raise InputError(f"no row of {source.path} has a score")
    found = GivenResult(
        scores_id=key,
        columns={{"weight": "score", "sequence": "rank"}.get(role, role): name for role, name in columns.items()},
        matches=list(map(str, matches)),
        rows=pairs,
        unscored=max(read.counts.good - forgotten - pairs, 0),
        users=users,
        per_user=per_user,
        reasons=read.counts.reasons,
    )
    return rows, {**found, "forgotten": forgotten} if forgotten else found
