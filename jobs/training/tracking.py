"""Learning curves to TensorBoard or MLflow. A run that is resumed goes on in the same place."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from tailwise.jobs.config.training import TrackSettings
from tailwise.jobs.config.trees import flattened
from tailwise.jobs.context import Context
from tailwise.jobs.engines.interrupts import environment
from tailwise.jobs.errors import JobError
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.training.progress import Epoch

Sink = Callable[[RunInputs, int, dict[str, float]], None]
"""Takes a run, the number of an epoch and its figures."""
_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}  # its own seven wait for minutes


@contextmanager
def tracking(context: Context) -> Iterator[Callable[[RunInputs, Epoch], None]]:
    """Open the trackers. One that cannot be reached stops the command; one that fails later costs only its curves."""
    settings = context.config.track
    sinks: dict[str, Sink] = {}

    def track(run: RunInputs, epoch: Epoch) -> None:
        named = {"loss": epoch.loss, "validation": epoch.validation, "knob": epoch.knob, "seconds": epoch.seconds}
        figures = {name: value for name, value in named.items() if value is not None}
        for name, sink in list(sinks.items()):
            try:
                sink(run, epoch.epoch, figures)
            except Exception as error:
                del sinks[name]
                context.terminal.say(f"{name} gets no more curves ({type(error).__name__}); the model folder has them")

    with ExitStack() as stack:
        if settings.tensorboard:
            sinks["TensorBoard"] = _tensorboard(settings.tensorboard.expanduser(), stack)
        if settings.mlflow:
            stack.enter_context(environment({key: os.environ.get(key, value) for key, value in _MLFLOW.items()}))
            sinks["MLflow"] = stack.enter_context(_mlflow(settings))
        yield track


def _name(run: RunInputs) -> str:
    model = run.config.model
    return f"{model.backbone}-{model.name.replace(' ', '')}-{run.run_id}"


def _tensorboard(folder: Path, stack: ExitStack) -> Sink:
    from tensorboardX import SummaryWriter

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"track.tensorboard must be a folder that can be written: {error}") from error
    writer = cache(lambda name: stack.enter_context(SummaryWriter(str(folder / name), flush_secs=5)))

    def sink(run: RunInputs, epoch: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            writer(_name(run)).add_scalar(name, value, epoch)

    return sink


@contextmanager
def _mlflow(settings: TrackSettings) -> Iterator[Sink]:
    try:
        import mlflow
    except ImportError as error:
        raise InputError("track.mlflow needs MLflow: install Tailwise with its extra `mlflow`") from error
    try:
        client = mlflow.MlflowClient(settings.mlflow)
        known = client.get_experiment_by_name(settings.experiment)
        experiment = known.experiment_id if known else client.create_experiment(settings.experiment)
    except Exception as error:  # its text would show the URI, which may hold a password
        raise JobError(f"cannot use the MLflow store that track.mlflow names ({type(error).__name__})") from None
    theirs: dict[str, str] = {}

    def sink(run: RunInputs, epoch: int, figures: dict[str, float]) -> None:
        if run.run_id not in theirs:
            found = client.search_runs([experiment], f"tags.tailwise_run_id = '{run.run_id}'")
            made = (
                found[0] if found else client.create_run(experiment, None, {"tailwise_run_id": run.run_id}, _name(run))
            )
            theirs[run.run_id] = made.info.run_id
            for key, value in () if found else flattened(ids.chosen(run.config, "seed", "model", "train")):
                client.log_param(made.info.run_id, key, value)
        for name, value in figures.items():
            client.log_metric(theirs[run.run_id], name, value, step=epoch)

    status = "KILLED"
    try:
        yield sink
        status = "FINISHED"
    finally:
        with suppress(mlflow.MlflowException):
            for run_id in theirs.values():
                client.set_terminated(run_id, status)
