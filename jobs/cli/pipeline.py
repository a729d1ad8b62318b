"""The commands that lead from a log to lists."""

from pathlib import Path
from typing import Annotated

import typer

from tailwise.jobs.cli.options import (
    AnyLog,
    Base,
    Commands,
    Common,
    Full,
    Items,
    Lake,
    Log,
    Publish,
    Random,
    Run,
    Shown,
    Users,
)

app = Commands()


@app.job
def run(
    common: Common,
    lake: Lake,
    log: AnyLog = None,
    with_base: Base = False,
    publish: Publish = False,
    impressions: Shown = None,
    full: Full = False,
    random: Random = None,
    items: Items = None,
    users: Users = None,
) -> None:
    """Run every job in order, skipping what is done."""
    from tailwise.jobs.run import run

    common.launch(
        lambda context: run(context, log, with_base, publish, impressions, random, items, users), lake, full=full
    )


@app.job
def rerank(
    common: Common,
    log: Log,
    scores: Annotated[str, typer.Argument(metavar="SCORES", help="Any system's rows of user, item and score.")],
    lake: Lake,
    later: Annotated[str | None, typer.Option(metavar="LOG", help="Later events, which choose the re-ranker.")] = None,
    items: Items = None,
    users: Users = None,
    out: Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Write the report's page.")] = None,
    publish: Publish = False,
) -> None:
    """Debias another system's scores, and train nothing."""
    from tailwise.jobs.rerank import rerank

    common.launch(lambda context: rerank(context, log, scores, later, publish, out, items, users), lake)


@app.job
def inspect(common: Common, log: Log) -> None:
    """Show how a log will be read and what it holds."""
    from tailwise.jobs.preparation.inspection import inspect

    common.launch(lambda context: inspect(context, log), ".", writes=False)


@app.job
def ingest(
    common: Common,
    log: Log,
    lake: Lake,
    impressions: Annotated[bool, typer.Option("--impressions", help="The log is of what was shown.")] = False,
    random: Annotated[bool, typer.Option("--random", help="The log is of what was shown at random.")] = False,
    items: Annotated[bool, typer.Option("--items", help="It is the catalogue, or changes to it.")] = False,
    users: Annotated[bool, typer.Option("--users", help="It is a table of users' attributes.")] = False,
) -> None:
    """Add what is new in a log to the lake."""
    from tailwise.jobs.preparation.ingest import ingest

    if impressions + random + items + users > 1 and (items or users):
        raise typer.BadParameter("give only one of --impressions, --random, --items and --users")
    if items or users:
        from tailwise.jobs.serving.live import describe_live

        common.launch(lambda context: describe_live(context, log, "item" if items else "user"), lake)
    job = "random" if random else "impressions" if impressions else "ingest"
    common.launch(lambda context: [(job, ingest(context, log, impressions, random))], lake)


@app.job
def prepare(common: Common, lake: Lake, log: AnyLog = None, impressions: Shown = None, random: Random = None) -> None:
    """Run the Spark jobs alone, from ingest to shards."""
    from tailwise.jobs.preparation.prepare import prepare

    common.launch(lambda context: prepare(context, log, impressions, random), lake)


@app.job
def popularity(common: Common, lake: Lake) -> None:
    """Count each item's training events."""
    from tailwise.jobs.preparation.dataset import Dataset

    common.launch(lambda context: [("popularity", Dataset(context).popularity())], lake)


@app.job
def propensities(common: Common, lake: Lake) -> None:
    """Turn those counts into propensities and weights."""
    from tailwise.jobs.preparation.dataset import Dataset

    common.launch(lambda context: [("propensities", Dataset(context).propensities())], lake)


@app.job
def shards(common: Common, lake: Lake) -> None:
    """Write each user's split history, in shards."""
    from tailwise.jobs.preparation.dataset import Dataset

    common.launch(lambda context: [("shards", Dataset(context).shards())], lake)


@app.job
def train(common: Common, lake: Lake) -> None:
    """Train a model, or resume its training."""
    from tailwise.jobs.run import choose_and_train

    common.launch(choose_and_train, lake)


@app.job
def evaluate(common: Common, lake: Lake, run: Run = None, full: Full = False) -> None:
    """Measure a trained model's accuracy and bias."""
    from tailwise.jobs.evaluation.evaluate import evaluate

    common.launch(lambda context: [("evaluate", evaluate(context, run))], lake, run, full=full)


@app.job
def recommend(
    common: Common,
    lake: Lake,
    run: Run = None,
    candidates: Annotated[str | None, typer.Option(metavar="TABLE", help="Score these (user, item) pairs.")] = None,
) -> None:
    """Write a top list for every user, or score given pairs."""
    from tailwise.jobs.serving.candidates import score_candidates
    from tailwise.jobs.serving.recommend import recommend

    if candidates is not None:
        common.launch(lambda context: [("scores", score_candidates(context, candidates, run))], lake, run)
    common.launch(lambda context: [("recommend", recommend(context, run))], lake, run)
