"""The job that stores another system's scores in a lake."""

from tailwise.jobs.context import Context
from tailwise.jobs.lake import ids
from tailwise.jobs.preparation.ingest import stamps_of
from tailwise.jobs.preparation.score_columns import GivenResult, scored
from tailwise.jobs.preparation.sources import LogSource


def scores_source(context: Context, path: str) -> LogSource:
    """Look at a table of scores. Its header is checked before Spark starts."""
    return LogSource.at(path, scored(context.config, lambda settings: LogSource.at(path, settings).layout))


def store_scores(context: Context, source: LogSource) -> GivenResult:
    """Replace the lake's given scores, unless it holds these."""
    key = ids.digest(stamps_of(source.log), source.layout.columns)

    def work() -> GivenResult:
        from tailwise.jobs.preparation.scores_spark import read_scores

        with context.terminal.bar("scores"):
            rows, found = read_scores(context, source, key)
            context.tables().overwrite("given_scores", rows, key)
        return found

    return context.once("given", "scores", {"scores_id": key}, work)
