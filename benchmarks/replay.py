"""Warm nights against training afresh, on real logs: ``python -m benchmarks.replay DATA WORK``.

The first night has all but the newest few hundredths of a log, and each later one a hundredth more. On the last, a
model is also trained afresh, and both are judged on that night's test events. Finished logs are kept in WORK.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.chooser.bench import Bench, KeptEngines, heading, row
from benchmarks.first_run.logs import LOGS
from tailwise.jobs.config import load_config
from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.evaluate import evaluate, figure
from tailwise.jobs.lake import Record
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.training.train import train
from tailwise.recmodels.training.progress import stored_curve

_NIGHTS = 3
_MODEL = [
    *("model.backbone=sasrec", "model.method=none", "model.loss=sampled_softmax", "train.select.weighting=none"),
    *("train.learning_rate=0.003", "train.epochs=30", "train.patience=3", "train.refit=false"),
]
_WARM = ["train.replay=0.1", "train.epochs=3"]


def trained(context: Context) -> Record:
    run_id = train(context)["run_id"]
    result, curve = evaluate(context, run_id), stored_curve(context.lake.model(run_id))
    return {
        "ndcg": figure(result, "test", "full", "none", "ndcg", 10),
        "seconds": sum(epoch.seconds - epoch.validation_seconds for epoch in curve),
    }


def compared(bench: Bench, name: str, seeds: int) -> Record:
    events = pa.Table.from_pandas(LOGS[name].read(bench.data))
    edges = [0, *(len(events) * (100 - _NIGHTS + night) // 100 for night in range(_NIGHTS + 1))]
    contexts = [bench.context(name, *_MODEL, f"seed={seed}") for seed in range(seeds)]
    starts: list[str] = []
    shutil.rmtree(contexts[0].lake.root, ignore_errors=True)  # an interrupted one has later nights' events already
    for night in range(_NIGHTS + 1):
        dict(prepare(contexts[0], bench.log(f"{name}-{night}", events[edges[night] : edges[night + 1]])))
        warm = [
            each.changed(*_WARM, f"train.warm_start='{start}'") for each, start in zip(contexts, starts, strict=False)
        ]
        starts = [train(each)["run_id"] for each in warm or contexts]
    return {"warm": list(map(trained, warm)), "afresh": list(map(trained, contexts))}


def main(bench: Bench, logs: list[str], seeds: int) -> None:
    print(heading("Log", "Test NDCG@10: afresh", "Warm", "Change", "Seconds of steps: afresh", "Warm"))
    for name in logs:
        found = bench.once(f"{name}-{seeds}", partial(compared, bench, name, seeds))
        ndcg, took = ([[run[key] for run in found[way]] for way in ("afresh", "warm")] for key in ("ndcg", "seconds"))
        cells = [f"{np.mean(own):.4f} ({min(own):.4f}–{max(own):.4f})" for own in ndcg]
        change = f"{np.mean(ndcg[1]) / np.mean(ndcg[0]) - 1:+.1%}"
        print(row(name, *cells, change, *(f"{np.mean(own):.0f}" for own in took)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("work", type=Path, help="a folder for the logs, the lakes and the results")
    parser.add_argument("--only", nargs="+", choices=LOGS, default=["online-retail", "complete-journey"])
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    with KeptEngines(load_config()) as engines:
        main(Bench(options.data.resolve(), options.work.resolve(), engines, []), options.only, options.seeds)
