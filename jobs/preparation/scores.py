"""The job that stores another system's scores in a lake."""

from typing import NotRequired, TypedDict

from tailwise.jobs.context import Context
from tailwise.jobs.lake import ids
from tailwise.jobs.preparation.ingest import stamps_of
from tailwise.jobs.preparation.sources import LogSource
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import plain_name
from tailwise.pipelines.settings import SHARED_INPUT, ColumnName, InputSettings

SCORE_NAMES = ("score", "prediction", "pred", "relevance", "probability", "rating")
RANK_NAMES = ("rank", "position", "pos")


class GivenResult(TypedDict):
    """The scores that the lake holds."""

    scores_id: str
    rows: int
    unscored: int
    """Rows whose score is missing."""
    users: int
    per_user: int
    """The median number of a user's pairs."""
    reasons: dict[str, int]
    """How many rows were rejected, by cause."""
    forgotten: NotRequired[int]
    """How many rows were of forgotten users."""


class _Scored(InputSettings):
    """A score is read as a weight is, and a rank as a sequence number."""

    @property
    def columns(self) -> dict[str, ColumnName | None]:
        own = {role: getattr(self, role) for role in ("weight", "sequence") if getattr(self, role)}
        return {"user": self.user, "item": self.item} | own

    def key(self, role: str) -> str:
        return "rerank.score" if role == "weight" else f"rerank.{role}"


def score_column(names: list[str], given: str | None) -> tuple[str, bool]:
    """Find the column that orders a user's items, and whether it is a rank, of which less is better."""
    for wanted in [plain_name(given)] if given else (*SCORE_NAMES, *RANK_NAMES):
        for name in names:
            if plain_name(name) == wanted:
                return name, wanted in RANK_NAMES
    raise InputError(f"no column among {', '.join(names)} looks like the score; name it with --set rerank.score=NAME")


def scores_source(context: Context, path: str) -> LogSource:
    """Look at a table of scores. Its header is checked before Spark starts."""
    config, asked = context.config, context.config.rerank
    shared = config.input.model_dump(include={*SHARED_INPUT, "encoding"})
    settings = _Scored(**shared, user=asked.user, item=asked.item, header=True)
    name, ranked = score_column(LogSource.at(path, settings).layout.names, asked.score)
    return LogSource.at(path, settings.model_copy(update={"sequence" if ranked else "weight": name}))


def store_scores(context: Context, source: LogSource) -> GivenResult:
    """Replace the lake's given scores, unless it holds these."""
    key = ids.digest(stamps_of(source.log), source.layout.columns)

    def work() -> GivenResult:
        from tailwise.jobs.preparation.admission import admitted
        from tailwise.jobs.preparation.reading import read_source
        from tailwise.pipelines.materializing import materialize
        from tailwise.pipelines.scores import given_scores, sizes

        with context.terminal.bar("scores"):
            tables = context.tables(source.log.files)
            read = read_source(tables.spark, context.engines.scratch, source)
            rows, _, forgotten = admitted(read.rows, read.counts, source.layout, context.lake, tables)
            rows = given_scores(rows.where("reason IS NULL"), key, "sequence" in source.layout.roles)
            pairs, users, per_user = sizes(rows := materialize(rows))
            if not pairs:
                raise InputError(f"no row of {source.path} has a score")
            tables.overwrite("given_scores", rows, key)
        found = GivenResult(
            scores_id=key,
            rows=pairs,
            unscored=max(read.counts.good - forgotten - pairs, 0),
            users=users,
            per_user=per_user,
            reasons=read.counts.reasons,
        )
        return {**found, "forgotten": forgotten} if forgotten else found

    return context.once("given", "scores", {"scores_id": key}, work)
