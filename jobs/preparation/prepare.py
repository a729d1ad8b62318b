"""The Spark jobs in order, from a log to the shards of a dataset."""

from collections.abc import Callable

from tailwise.jobs.context import Context, Results
from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.preparation.ingest import ingest
from tailwise.pipelines.logs.files import find_log


def prepare(
    context: Context,
    log: str | None,
    impressions: str | None = None,
    random: str | None = None,
    journal: Callable[[Context], Results] | None = None,
) -> Results:
    """Run the Spark jobs. Without a log, they work on the events that the lake has, and that ``journal`` adds."""
    for shown in filter(None, (impressions, random)):
        find_log(shown, context.config.input)
    if log is not None:
        yield "ingest", ingest(context, log)
    yield from journal(context) if journal else ()  # before the impressions, which are joined to its lists
    if impressions is not None:
        yield "impressions", ingest(context, impressions, impressions=True)
    if random is not None:
        yield "random", ingest(context, random, random=True)
    dataset = Dataset(context)
    yield "popularity", dataset.popularity()
    yield "propensities", dataset.propensities()
    yield "shards", dataset.shards()
    if context.config.recommend.users == "all":
        served = Dataset(everyone(context))
        served.popularity()
        served.shards()
    context.engines.stop_spark()  # its memory is the workers' now


def everyone(context: Context) -> Context:
    """Give the context of the dataset that ``recommend.users=all`` serves."""
    return context.updated(
        {"filter": {"min_user_events": 1, "min_item_events": 1}, "split.hold_out": False, "train.refit": False}
    )
