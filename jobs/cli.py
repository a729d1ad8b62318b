"""The ``tailwise`` command. Jobs are imported only when one is run, so that help answers at once."""

from pathlib import Path
from typing import Annotated

import typer

from tailwise.jobs import nightly_cli
from tailwise.jobs.options import AnyLog, Base, Best, File, Json, Lake, Log, Preset, Run, Set, Shown, launch

app = typer.Typer(
    help="Train recommenders free of popularity bias, and measure what that gained.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def run(
    lake: Lake,
    log: AnyLog = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    with_base: Base = False,
    publish: Annotated[bool, typer.Option("--publish", help="Then make it current, if the gate passes.")] = False,
    impressions: Shown = None,
) -> None:
    """Run every job in order, skipping what is done."""
    from tailwise.jobs.run import run

    launch(lambda context: run(context, log, with_base, publish, impressions), lake, preset, file, sets, json)


@app.command()
def inspect(log: Log, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
    """Show how a log will be read and what it holds."""
    from tailwise.jobs.inspection import inspect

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
) -> None:
    """Add what is new in a log to the lake."""
    from tailwise.jobs.ingest import ingest

    job = "impressions" if impressions else "ingest"
    launch(lambda context: [(job, ingest(context, log, impressions))], lake, preset, file, sets, json)


@app.command()
def prepare(
    lake: Lake,
    log: AnyLog = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    impressions: Shown = None,
) -> None:
    """Run the Spark jobs alone, from ingest to shards."""
    from tailwise.jobs.run import prepare

    launch(lambda context: prepare(context, log, impressions), lake, preset, file, sets, json)


def _dataset_command(job: str, summary: str) -> None:
    @app.command(job, help=summary)
    def command(lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
        from tailwise.jobs.dataset import Dataset

        launch(lambda context: [(job, getattr(Dataset(context), job)())], lake, preset, file, sets, json)


_dataset_command("popularity", "Count each item's training events.")
_dataset_command("propensities", "Turn those counts into propensities and weights.")
_dataset_command("shards", "Write each user's split history, in shards.")


@app.command()
def train(lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
    """Train a model, or resume its training."""
    from tailwise.jobs.run import choose_and_train

    launch(choose_and_train, lake, preset, file, sets, json)


@app.command()
def evaluate(
    lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False, run: Run = None
) -> None:
    """Measure a trained model's accuracy and bias."""
    from tailwise.jobs.evaluate import evaluate

    launch(lambda context: [("evaluate", evaluate(context, run))], lake, preset, file, sets, json, run)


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
    from tailwise.jobs.candidates import score_candidates
    from tailwise.jobs.recommend import recommend

    if candidates is not None:
        launch(lambda c: [("scores", score_candidates(c, candidates, run))], lake, preset, file, sets, json, run)
    launch(lambda context: [("recommend", recommend(context, run))], lake, preset, file, sets, json, run)


@app.command()
def compare(
    lake: Lake,
    log: AnyLog = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    out: Best = None,
) -> None:
    """Find the least biased method within an accuracy budget."""
    from tailwise.jobs.compare import compare

    launch(lambda context: compare(context, log, out), lake, preset, file, sets, json)


@app.command()
def tune(
    lake: Lake,
    log: AnyLog = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    out: Best = None,
) -> None:
    """Search the training settings on validation."""
    from tailwise.jobs.tune import tune

    launch(lambda context: tune(context, log, out), lake, preset, file, sets, json)


@app.command()
def audit(
    log: Log,
    shown: Annotated[list[str], typer.Argument(metavar="SHOWN...", help="Tables of top lists or impressions.")],
    later: Annotated[str | None, typer.Option(metavar="LOG", help="Later events, to measure accuracy.")] = None,
    lake: Annotated[str | None, typer.Option("--lake", metavar="DIR", help="Keeps the result.")] = None,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
) -> None:
    """Measure the bias of any system's lists, or an A/B test."""
    from tailwise.jobs.audit import audit

    launch(
        lambda context: [("audit", audit(context, log, shown, later, keep=lake is not None))],
        *(lake or ".", preset, file, sets, json),
        writes=lake is not None,
    )


@app.command()
def report(
    lake: Lake,
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The HTML file to write.")],
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    run: Run = None,
    comparison: Annotated[str | None, typer.Option(metavar="ID", help="Default: the lake's latest.")] = None,
) -> None:
    """Write a comparison, or one run beside its base, as a web page."""
    from tailwise.jobs.report import report

    launch(
        lambda context: [("report", report(context, out, run, comparison))],
        *(lake, preset, file, sets, json, run),
        writes=False,
    )


@app.command()
def diagnose(
    lake: Lake,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    run: Run = None,
    vectors: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own item vectors, CSV or Parquet.")] = None,
    fit: Annotated[str | None, typer.Option(metavar="NAME", help="Fit wmf, eals or itemae, and diagnose it.")] = None,
    picture: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw head and tail in 2-D.")] = None,
) -> None:
    """Measure how much of popularity item vectors hold."""
    from tailwise.jobs.diagnose import diagnose

    launch(
        lambda context: [("diagnose", diagnose(context, run, vectors, fit, picture))],
        *(lake, preset, file, sets, json, run),
        writes=False,
    )


@app.command()
def simulate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
) -> None:
    """Write a simulated log whose truth is known."""
    from tailwise.jobs.simulate import simulate

    launch(
        lambda context: [("simulate", simulate(context.config, context.engines, context.terminal, folder))],
        *(str(folder), preset, file, sets, json),
        writes=False,
    )


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="For the log, the lake and the report.")],
    file: File = None,
    sets: Set = None,
    json: Json = False,
) -> None:
    """Try it all on a simulated shop."""
    from tailwise.jobs.demo import demo

    launch(lambda context: demo(context, folder), str(folder / "lake"), "demo", file, sets, json)


app.add_typer(nightly_cli.app)


def main() -> None:
    app()
