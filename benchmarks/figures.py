"""The papers' figures: ``python -m benchmarks.figures FIGURE DATA WORK``. It draws into WORK."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tailwise.jobs.cli.options import Common, Task
from tailwise.jobs.cli.session import execute
from tailwise.jobs.config import Config, load_config
from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.evaluate import evaluate, figure
from tailwise.jobs.evaluation.shipping import Shipping
from tailwise.jobs.evaluation.worker import measure_release
from tailwise.jobs.lake import LakeStore, Record
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.training import lookup
from tailwise.jobs.training.train import train_many

_EDGES = (50, 100, 200, 500, 1000)
"""The paper gives only the last."""
_MF = "model.backbone=mf", "model.loss=bpr", "train.batch_size=4096", "train.epochs=20"
_COEFFICIENTS = (0, 0.2, 0.4, 0.6, 0.8, 0.99)
"""The paper's last is 1, which would leave no recommendation loss."""
_SWEEPS = {
    "PID, α": ("pid-mf-ml-100k", "model.pid.alpha", ()),
    "IID, α₁": ("iid-mf-ml-100k", "model.iid.orthogonality", ("model.iid.neutrality=0",)),
    "IID, α₂": ("iid-mf-ml-100k", "model.iid.neutrality", ("model.iid.orthogonality=0",)),
}
_METRICS = {"Recall@20": ("recall", 20), "HR@20": ("hit_rate", 20), "NDCG@20": ("ndcg", 20), "1 − PRU": ("pru", None)}


def trained(context: Context, log: Path, lake: Path, configs: list[Config]) -> list[Context]:
    context = replace(context, lake=LakeStore.at(lake), config=configs[0])
    list(prepare(context, str(log)))
    train_many(context, configs)
    return [replace(context, config=config) for config in configs]


def exposure(context: Context, options: argparse.Namespace) -> tuple[Figure, dict[str, list[float]]]:
    """Draw DCR's Figure 1: ML-1M's items by training count, and each group's share of the top tens and of test."""
    configs = {
        name: load_config("sasrec-ml-1m", None, [*own, *options.set]) for name, own in (("SASRec", ()), ("MF", _MF))
    }
    contexts = trained(context, options.data / "ml-1m/ml-1m.txt", options.work / "ml-1m", list(configs.values()))
    runs = dict(zip(configs, map(lookup.trained, contexts), strict=True))
    items = runs["MF"].known_items()
    amounts = {"items": np.ones(len(items)), "test events": items["test_count"].to_numpy()}
    for name, run in runs.items():
        with Shipping.of(contexts[0], run, None).users(contexts[0], run.run_id) as users:
            amounts[name] = sum(own.exposure[0, : len(items)] for own in users.each_shard(measure_release, False))
    groups = np.searchsorted(_EDGES, items["count"].to_numpy())
    shares = {name: (np.bincount(groups, each) / each.sum()).tolist() for name, each in amounts.items()}
    picture = Figure(figsize=(8, 3.2), layout="constrained")
    axes, places = picture.add_subplot(), np.arange(len(_EDGES) + 1)
    for number, (name, own) in enumerate(shares.items()):
        axes.bar(places + 0.2 * number - 0.3, own, 0.2, label=name)
    axes.set_xticks(places, [*(f"to {edge}" for edge in _EDGES), f"over {_EDGES[-1]}"])
    axes.set(xlabel="an item's training events", ylabel="share")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(frameon=False)
    return picture, shares


def coefficients(context: Context, options: argparse.Namespace) -> tuple[Figure, dict[str, list[float]]]:
    """Draw PID/IID's Figure 2: test figures on ML-100K along each loss coefficient. Nothing is chosen by them."""
    picture, lines = Figure(figsize=(9.6, 3), layout="constrained"), {}
    for axes, (title, (preset, key, fixed)) in zip(picture.subplots(1, 3, sharey=True), _SWEEPS.items(), strict=True):
        configs = [load_config(preset, None, [*fixed, f"{key}={value}", *options.set]) for value in _COEFFICIENTS]
        results = list(
            map(evaluate, trained(context, options.data / "ml-100k-paper-split", options.work / "ml-100k", configs))
        )
        for name, (metric, k) in _METRICS.items():
            values = np.array([figure(result, "test", "full", "none", metric, k) for result in results], dtype=float)
            lines[f"{title}: {name}"] = own = (1 - values if metric == "pru" else values).tolist()
            axes.plot(_COEFFICIENTS, own, ".-", label=name)
        axes.set(xlabel=title)
    picture.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return picture, lines


FIGURES = {"dcr-1": exposure, "pid-iid-2": coefficients}


def main(context: Context, options: argparse.Namespace) -> list[tuple[str, Record]]:
    picture, lines = FIGURES[options.figure](context, options)
    picture.savefig(options.work / f"{options.figure}.png", dpi=90)
    for name, values in lines.items():
        context.terminal.out.out(f"| {name} | {' | '.join(f'{value:.3f}' for value in values)} |")
    return []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=FIGURES)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("work", type=Path, help="a folder for the lakes, which benchmarks.reproduce can share")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    task = Task(lambda context: main(context, given), str(given.work), writes=False)
    sys.exit(execute(task, Common(sets=given.set)))
