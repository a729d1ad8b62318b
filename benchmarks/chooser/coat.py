"""Coat by its published protocol: all ratings train, a tenth of the random rows help, and the rest test."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from scipy import stats

from benchmarks.chooser.bench import Bench, heading, row
from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.evaluate import evaluate, figure
from tailwise.jobs.lake import Record, runs
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.training.train import train_many

METHODS = ("feedback", "feedback_ips", "feedback_dr")
_GRID = {"train.weight_decay": (1e-3, 3e-3, 1e-2)}
_FIGURES = {"NDCG@5": ("ndcg", 5), "Recall@5": ("recall", 5), "AUC": ("auc", None)}


def table(bench: Bench, seeds: int) -> Iterator[str]:
    """Each seed cuts the random rows anew, and each method takes the best of one grid on that seed's validation."""
    by_seed = [
        bench.once(
            f"coat-{seed}",
            partial(
                _measure, bench, bench.context("coat", f"seed={seed}", f"split.seed={seed}", preset="feedback-coat")
            ),
        )
        for seed in range(10 * seeds)
    ]
    yield heading("Method", *_FIGURES, "p against MF, NDCG@5")
    values = {method: np.array([[found[method][name] for name in _FIGURES] for found in by_seed]) for method in METHODS}
    for method, own in values.items():
        p = "" if method == METHODS[0] else f"{stats.ttest_rel(own[:, 0], values[METHODS[0]][:, 0]).pvalue:.3f}"
        yield row(method, *(f"{column.mean():.4f} ± {column.std(ddof=1):.4f}" for column in own.T), p)


def _measure(bench: Bench, context: Context) -> Record:
    list(prepare(context, str(bench.data / "coat" / "train.txt"), random=str(bench.data / "coat" / "test.txt")))
    found = {}
    for method in METHODS:
        points = [
            dict(zip(_GRID, values, strict=True)) | {"model.method": method} for values in product(*_GRID.values())
        ]
        run_ids = train_many(context, [context.config.updated(point) for point in points])
        validation = [runs.finished_run(context.lake, run_id, run_id)["validation"] for run_id in run_ids]
        result = evaluate(context.updated(best := points[int(np.argmax(validation))]))
        found[method] = best | {name: figure(result, "test", "shown", "none", *key) for name, key in _FIGURES.items()}
    return found
