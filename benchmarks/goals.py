"""Search the recommended preset under the DCR paper's protocol: ``python -m benchmarks.goals DATA WORK``.

`tune` compares short trials on validation. Its best is then trained in full, and each re-ranker's knob is chosen on
validation too. The same command resumes it.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.papers import RECOMMENDED
from tailwise.jobs.analysis.tune import tune
from tailwise.jobs.cli.options import Common, Task
from tailwise.jobs.cli.session import execute
from tailwise.jobs.config import load_config
from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.evaluate import evaluate, figure
from tailwise.jobs.lake import LakeStore, Record
from tailwise.jobs.training.train import train_many

SEARCHES = {
    "games": {"model.loss": ["sampled_softmax", "corrected_softmax"], "model.width": [64, 128]},
    "ml-1m": {"model.loss": ["sampled_softmax", "corrected_softmax"], "model.windows": ["last", "all"]},
}
_TRIAL_EPOCHS = 10


def main(context: Context, options: argparse.Namespace) -> list[tuple[str, Record]]:
    say = context.terminal.out.out
    for name in options.only:
        data = RECOMMENDED.data[name]
        config = load_config(data.preset, None, [*data.settings, *options.set])
        search = {"tune": {"search": "grid", "space": SEARCHES[name]}, "train.epochs": _TRIAL_EPOCHS}
        context = replace(context, lake=LakeStore.at(options.work / f"{name}-tuned"), config=config.updated(search))
        trials = dict(tune(context, str(options.data / data.path)))["tune"]["trials"]
        for trial in trials:
            say(f"{name}: {trial['settings']} has {trial['validation']:.4f} on validation")
        best = config.updated(trials[0]["settings"])
        configs = [best.updated({"model.method": method}) for method in ("none", "penalty", "centring")]
        for each, run_id in zip(configs, train_many(context, configs), strict=True):
            result = evaluate(replace(context, config=each), run_id)
            for split in ("validation", "test"):
                found = {title: figure(result, split, *key) for title, key in RECOMMENDED.figures.items()}
                say(f"{name}, {each.model.name}, {split}: " + "; ".join(f"{k} {v:.4f}" for k, v in found.items()))
    return []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("work", type=Path, help="a folder for the lakes")
    parser.add_argument("--only", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    task = Task(lambda context: main(context, given), str(given.work), writes=False)
    sys.exit(execute(task, Common(sets=given.set)))
