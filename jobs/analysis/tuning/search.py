"""Ray Tune's side of a search. Import this only once Ray has started."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import ray
from ray import tune
from ray.exceptions import ActorDiedError, OutOfMemoryError
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from tailwise.jobs.analysis.tuning.space import Space, TrialReport, trial_config
from tailwise.jobs.config.analysis import Range
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.engines.ray_executor import cores_each, nodes
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.pipelines.errors import InputError

Watch = Callable[[Tree, TrialReport | None], None]
"""Takes a trial's point and its newest report, or None as it starts."""


def trial_run(run: RunInputs, point: Tree) -> RunInputs:
    """Give the inputs of the trial of a point."""
    config = trial_config(run.config, point)
    return replace(run, config=config, run_id=ids.run_id(config, run.dataset_id), starts_from=None)


def search(run: RunInputs, space: Space, points: list[Tree], watch: Watch) -> list[tuple[Tree, TrialReport]]:
    """Run trials, and give each one's point and last report. ``points`` are tried first; only Optuna adds others."""
    settings = run.config.tune
    options: dict[str, Any] = {}
    if settings.search == "optuna":
        domains = {key: _domain(values) for key, values in space.items()}
        # With its first seed, a resumed search would draw the points that it already has.
        options["search_alg"] = OptunaSearch(points_to_evaluate=points, seed=run.config.seed + len(points))
        options["scheduler"] = ASHAScheduler("epoch", max_t=10**6, grace_period=settings.grace, reduction_factor=2)
        options["num_samples"] = trials = max(settings.trials, len(points))
    else:
        domains, trials = {"point": tune.grid_search(points)}, len(points)

    class Watcher(tune.Callback):
        """Passes on each trial's start and reports."""

        def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
            watch(_point(trial.config), None)

        def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
            watch(_point(trial.config), result)

        def __reduce__(self) -> tuple[Any, ...]:  # Tune saves its callbacks, and the terminal cannot be saved
            return tune.Callback, ()

    resources, gpus = ray.cluster_resources(), int(run.config.train.device == "cuda")
    at_once = min(trials, int(resources["GPU" if gpus else "CPU"]))
    threads = max(1, cores_each(at_once, bool(gpus), nodes()))
    with tempfile.TemporaryDirectory(prefix="tailwise-tune-") as scratch:
        results = tune.Tuner(
            tune.with_resources(lambda tried: _trial(run, _point(tried), threads), {"cpu": threads, "gpu": gpus}),
            param_space=domains,
            tune_config=tune.TuneConfig(
                metric="best",
                mode="max",
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
                **options,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[Watcher()],
                failure_config=tune.FailureConfig(max_failures=2),
            ),
        ).fit()
        return [(_point(results[n].config or {}), _last_report(results[n])) for n in range(len(results))]


def _last_report(result: Any) -> TrialReport:
    """Give a trial's last report. One whose process was always killed has failed; any other error ends the search."""
    if isinstance(result.error, ActorDiedError | OutOfMemoryError):
        return _failure("its process was killed, perhaps for its memory")
    if result.error:
        raise result.error
    return cast(TrialReport, result.metrics)


def _point(tried: Tree) -> Tree:
    return dict(tried.get("point", tried))


def _domain(values: tuple[Any, ...] | Range) -> Any:
    if not isinstance(values, Range):
        return tune.choice(list(values))
    if isinstance(values.low, int) and isinstance(values.high, int):
        return (tune.lograndint if values.log else tune.randint)(values.low, values.high + 1)
    return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)


def _trial(run: RunInputs, point: Tree, threads: int) -> None:
    """Run a trial. A point that cannot be trained scores below any other, and the search goes on."""
    from tailwise.jobs.analysis.tuning.worker import reports
    from tailwise.recmodels.compute.devices import out_of_memory
    from tailwise.recmodels.compute.errors import NotFiniteError

    try:
        for report in reports(trial_run(run, point), threads):
            tune.report({**report})
    except (InputError, NotFiniteError) as error:
        tune.report({**_failure(str(error))})
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        tune.report({**_failure("it ran out of memory")})


def _failure(cause: str) -> TrialReport:
    """Report a trial that scores below any other."""
    return TrialReport(epoch=0, best=-1.0, error=cause)
