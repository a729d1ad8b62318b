"""The ``tailwise`` command. Jobs are imported only when one is run, so that help answers at once."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from tailwise.jobs.session import Work

app = typer.Typer(
    help="Train recommenders free of popularity bias, and measure what that gained.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Log = Annotated[str, typer.Argument(metavar="LOG", help="A file, a folder, a glob or a Delta table.")]
AnyLog = Annotated[str | None, typer.Argument(metavar="[LOG]", help="Ingested first. Default: the lake's events.")]
Best = Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Where to write the best config.")]
Lake = Annotated[str, typer.Option("--lake", metavar="DIR", help="The folder of tables and models.")]
Preset = Annotated[str | None, typer.Option("--preset", metavar="NAME", help="A built-in config.")]
File = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A YAML config; wins over the preset.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Wins over both; repeatable.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Run = Annotated[str | None, typer.Option("--run", metavar="ID", help="A finished run, with its stored config.")]
Base = Annotated[bool, typer.Option("--with-base", help="Also train with no debiasing, and show both.")]


def _execute(work: "Work", *request: Any, **options: Any) -> None:
    from tailwise.jobs.session import Request, execute

    raise typer.Exit(execute(Request(*request, **options), work))


@app.command()
def run(
    log: Log,
    lake: Lake,
    preset: Preset = None,
    file: File = None,
    sets: Set = None,
    json: Json = False,
    with_base: Base = False,
) -> None:
    """Run every job in order, skipping what is done."""
    from tailwise.jobs.run import run

    _execute(lambda context: run(context, log, with_base), lake, preset, file, sets, json)


@app.command()
def ingest(
    log: Log, lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False
) -> None:
    """Add a log to the lake's events."""
    from tailwise.jobs.ingest import ingest

    _execute(lambda context: [("ingest", ingest(context, log))], lake, preset, file, sets, json)


def _dataset_command(job: str, summary: str) -> None:
    @app.command(job, help=summary)
    def command(lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
        from tailwise.jobs.dataset import Dataset

        _execute(lambda context: [(job, getattr(Dataset(context), job)())], lake, preset, file, sets, json)


_dataset_command("popularity", "Count each item's training events.")
_dataset_command("propensities", "Turn those counts into propensities and weights.")
_dataset_command("shards", "Write each user's split history, in shards.")


@app.command()
def train(lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False) -> None:
    """Train a model, or resume its training."""
    from tailwise.jobs.train import train

    _execute(lambda context: [("train", train(context))], lake, preset, file, sets, json)


@app.command()
def evaluate(
    lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False, run: Run = None
) -> None:
    """Measure a trained model's accuracy and bias."""
    from tailwise.jobs.evaluate import evaluate

    _execute(lambda context: [("evaluate", evaluate(context, run))], lake, preset, file, sets, json, run)


@app.command()
def recommend(
    lake: Lake, preset: Preset = None, file: File = None, sets: Set = None, json: Json = False, run: Run = None
) -> None:
    """Write a top list for every user."""
    from tailwise.jobs.recommend import recommend

    _execute(lambda context: [("recommend", recommend(context, run))], lake, preset, file, sets, json, run)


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

    _execute(lambda context: compare(context, log, out), lake, preset, file, sets, json)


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

    _execute(lambda context: tune(context, log, out), lake, preset, file, sets, json)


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
    """Measure the bias of another system's lists, or read out an A/B test."""
    from tailwise.jobs.audit import audit

    _execute(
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

    _execute(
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

    _execute(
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

    _execute(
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

    _execute(lambda context: demo(context, folder), str(folder / "lake"), "demo", file, sets, json)


def main() -> None:
    app()
