"""The commands that lead from a log to lists."""

from pathlib import Path
from typing import Annotated

import typer

from tailwise.jobs.cli.options import (
    AnyLog,
    Base,
    File,
    Full,
    Items,
    Json,
    Lake,
    Log,
    Preset,
    Publish,
    Random,
    Run,
    Set,
    Shown,
    Users,
    launch,
)

app = typer.Typer()


@app.command()
def run(
    lake: Lake,
    log: AnyLog = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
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

    launch(
        lambda context: run(context, log, with_base, publish, impressions, random, items, users),
        *(lake, preset, file, sets, json),
        full=full,
    )


@app.command()
def rerank(
    log: Log,
    scores: Annotated[str, typer.Argument(metavar="SCORES", help="Any system's rows of user, item and score.")],
    lake: Lake,
    later: Annotated[str | None, typer.Option(metavar="LOG", help="Later events, which choose the re-ranker.")] = None,
    items: Items = None,
    users: Users = None,
    out: Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Write the report's page.")] = None,
    publish: Publish = False,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
) -> None:
    """Debias another system's scores, and train nothing."""
    from tailwise.jobs.rerank import rerank

    launch(lambda c: rerank(c, log, scores, later, publish, out, items, users), lake, preset, file, sets, json)


@app.command()
def inspect(log: Log, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
    """Show how a log will be read and what it holds."""
    from tailwise.jobs.preparation.inspection import inspect

    launch(lambda context: inspect(context, log), ".", preset, file, sets, json, writes=False)


@app.command()
def ingest(
    log: Log,
    lake: Lake,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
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

        launch(lambda context: describe_live(context, log, "item" if items else "user"), lake, preset, file, sets, json)
    job = "random" if random else "impressions" if impressions else "ingest"
    launch(lambda context: [(job, ingest(context, log, impressions, random))], lake, preset, file, sets, json)


@app.command()
def prepare(
    lake: Lake,
    log: AnyLog = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    impressions: Shown = None,
    random: Random = None,
) -> None:
    """Run the Spark jobs alone, from ingest to shards."""
    from tailwise.jobs.preparation.prepare import prepare

    launch(lambda context: prepare(context, log, impressions, random), lake, preset, file, sets, json)


@app.command()
def popularity(lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
    """Count each item's training events."""
    from tailwise.jobs.preparation.dataset import Dataset

    launch(lambda context: [("popularity", Dataset(context).popularity())], lake, preset, file, sets, json)


@app.command()
def propensities(lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
    """Turn those counts into propensities and weights."""
    from tailwise.jobs.preparation.dataset import Dataset

    launch(lambda context: [("propensities", Dataset(context).propensities())], lake, preset, file, sets, json)


@app.command()
def shards(lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
    """Write each user's split history, in shards."""
    from tailwise.jobs.preparation.dataset import Dataset

    launch(lambda context: [("shards", Dataset(context).shards())], lake, preset, file, sets, json)


@app.command()
def train(lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
    """Train a model, or resume its training."""
    from tailwise.jobs.run import choose_and_train

    launch(choose_and_train, lake, preset, file, sets, json)


@app.command()
def evaluate(
    lake: Lake,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    run: Run = None,
    full: Full = False,
) -> None:
    """Measure a trained model's accuracy and bias."""
    from tailwise.jobs.evaluation.evaluate import evaluate

    launch(lambda context: [("evaluate", evaluate(context, run))], lake, preset, file, sets, json, run, full=full)


@app.command()
def recommend(
    lake: Lake,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    run: Run = None,
    candidates: Annotated[str | None, typer.Option(metavar="TABLE", help="Score these (user, item) pairs.")] = None,
) -> None:
    """Write a top list for every user, or score given pairs."""
    from tailwise.jobs.serving.candidates import score_candidates
    from tailwise.jobs.serving.recommend import recommend

    if candidates is not None:
        launch(lambda c: [("scores", score_candidates(c, candidates, run))], lake, preset, file, sets, json, run)
    launch(lambda context: [("recommend", recommend(context, run))], lake, preset, file, sets, json, run)
