"""The commands that lead from a log to lists."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailwise.jobs.cli.options import AnyLog, Common, File, Json, Lake, Log, Run, Set, Task

if TYPE_CHECKING:
    from tailwise.jobs.context import Context

Shown = Annotated[str | None, typer.Option("--impressions", metavar="LOG", help="What was shown, for propensities.")]
Random = Annotated[str | None, typer.Option("--random", metavar="LOG", help="What was shown at random, with labels.")]
Items = Annotated[str | None, typer.Option("--items", metavar="TABLE", help="The catalogue, or changes to it.")]
Users = Annotated[str | None, typer.Option("--users", metavar="TABLE", help="Users' attributes, or changes to them.")]
AreItems = Annotated[bool, typer.Option("--items", help="It is the catalogue, or changes to it.")]
AreUsers = Annotated[bool, typer.Option("--users", help="It is a table of users' attributes.")]
Publish = Annotated[bool, typer.Option("--publish", help="Then make it current, if the gate passes.")]
Full = Annotated[bool, typer.Option("--full", help="Print the table of all metrics.")]
Base = Annotated[bool, typer.Option("--with-base", help="Also train with no debiasing, and show both.")]


def run(
    lake: Lake,
    log: AnyLog = None,
    with_base: Base = False,
    publish: Publish = False,
    impressions: Shown = None,
    full: Full = False,
    random: Random = None,
    items: Items = None,
    users: Users = None,
) -> Task:
    """Run every job in order, skipping what is done."""
    from tailwise.jobs.run import run

    return Task(
        lambda context: run(context, log, with_base, publish, impressions, random, items, users), lake, full=full
    )


def rerank(
    log: Log,
    scores: Annotated[str, typer.Argument(metavar="SCORES", help="Any system's rows of user, item and score.")],
    lake: Lake,
    later: Annotated[str | None, typer.Option(metavar="LOG", help="Later events, which choose the re-ranker.")] = None,
    items: Items = None,
    users: Users = None,
    out: Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Write the report's page.")] = None,
    publish: Publish = False,
) -> Task:
    """Debias another system's scores, and train nothing."""
    from tailwise.jobs.rerank import rerank

    return Task(lambda context: rerank(context, log, scores, later, publish, out, items, users), lake)


def inspect(
    log: Log,
    items: AreItems = False,
    users: AreUsers = False,
    scores: Annotated[bool, typer.Option("--scores", help="It holds another system's scores.")] = False,
    lake: Annotated[str, typer.Option(metavar="DIR", help="Match a table's ids against this lake's log.")] = ".",
) -> Task:
    """Show how a log, a catalogue or scores will be read."""
    from tailwise.jobs.preparation.inspection import inspect, inspect_table

    if items + users + scores > 1:
        raise typer.BadParameter("give only one of --items, --users and --scores")
    if kind := "items" * items + "users" * users + "scores" * scores:
        return Task(lambda context: inspect_table(context, log, kind), lake, writes=False)
    return Task(lambda context: inspect(context, log), ".", writes=False)


def ingest(
    log: Log,
    lake: Lake,
    impressions: Annotated[bool, typer.Option("--impressions", help="The log is of what was shown.")] = False,
    random: Annotated[bool, typer.Option("--random", help="The log is of what was shown at random.")] = False,
    items: AreItems = False,
    users: AreUsers = False,
) -> Task:
    """Add what is new in a log to the lake."""
    from tailwise.jobs.preparation.ingest import ingest

    if impressions + random + items + users > 1 and (items or users):
        raise typer.BadParameter("give only one of --impressions, --random, --items and --users")
    if items or users:
        from tailwise.jobs.serving.live import describe_live

        return Task(lambda context: describe_live(context, log, "item" if items else "user"), lake)
    job = "random" if random else "impressions" if impressions else "ingest"
    return Task(lambda context: [(job, ingest(context, log, impressions, random))], lake)


def prepare(lake: Lake, log: AnyLog = None, impressions: Shown = None, random: Random = None) -> Task:
    """Run the Spark jobs alone, from ingest to shards."""
    from tailwise.jobs.preparation.collecting import collect
    from tailwise.jobs.preparation.prepare import prepare

    return Task(lambda context: prepare(context, log, impressions, random, collect), lake)


def popularity(lake: Lake) -> Task:
    """Count each item's training events."""
    from tailwise.jobs.preparation.dataset import Dataset

    return Task(lambda context: [("popularity", Dataset(context).popularity())], lake)


def propensities(lake: Lake) -> Task:
    """Turn those counts into propensities and weights."""
    from tailwise.jobs.preparation.dataset import Dataset

    return Task(lambda context: [("propensities", Dataset(context).propensities())], lake)


def shards(lake: Lake) -> Task:
    """Write each user's split history, in shards."""
    from tailwise.jobs.preparation.dataset import Dataset

    return Task(lambda context: [("shards", Dataset(context).shards())], lake)


def train(lake: Lake) -> Task:
    """Train a model, or resume its training."""
    from tailwise.jobs.run import choose_and_train

    return Task(choose_and_train, lake)


def evaluate(lake: Lake, run: Run = None, full: Full = False) -> Task:
    """Measure a trained model's accuracy and bias."""
    from tailwise.jobs.evaluation.evaluate import evaluate

    return Task(lambda context: [("evaluate", evaluate(context, run))], lake, run, full=full)


def recommend(
    lake: Lake,
    run: Run = None,
    candidates: Annotated[str | None, typer.Option(metavar="TABLE", help="Score these (user, item) pairs.")] = None,
    audience: Annotated[
        str | None, typer.Option(metavar="FILE", help="Find recommend.k users for the item on each line.")
    ] = None,
) -> Task:
    """Write a top list for every user, or score given pairs."""
    from tailwise.jobs.operations.recommend import recommend_or_release
    from tailwise.jobs.serving.candidates import score_candidates

    if audience is not None:
        from tailwise.jobs.serving.asking import read_ids
        from tailwise.jobs.serving.audiences import find_audiences

        def work(context: "Context") -> list[tuple[str, object]]:
            found = find_audiences(context, read_ids("--audience", audience), context.config.recommend.k, run)
            return [("audiences", found)]

        if candidates is not None:
            raise typer.BadParameter("give only one of --candidates and --audience")
        return Task(work, lake, run)
    if candidates is not None:
        return Task(lambda context: [("scores", score_candidates(context, candidates, run))], lake, run)
    return Task(lambda context: recommend_or_release(context, run), lake, run)


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="For the log, the lake and the report.")],
    file: File = None,
    sets: Set = None,
    json: Json = False,
    full: Full = False,
) -> None:
    """Try it all on a simulated shop."""
    from tailwise.jobs.cli.session import execute
    from tailwise.jobs.demo import demo

    task = Task(lambda context: demo(context, folder), str(folder / "lake"), full=full)
    raise typer.Exit(execute(task, Common("demo", file, sets, json)))
