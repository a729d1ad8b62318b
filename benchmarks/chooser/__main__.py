"""``python -m benchmarks.chooser DATA WORK`` prints the tables on random traffic. The same command resumes it."""

import argparse
from pathlib import Path

from benchmarks.chooser import coat, kuairand, loop, worlds
from benchmarks.chooser.bench import Bench, KeptEngines
from tailwise.jobs.config import load_config

PARTS = {"worlds": worlds.table, "loop": loop.table, "kuairand": kuairand.table, "coat": coat.table}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="the folder of data sets")
parser.add_argument("work", type=Path, help="a folder for the logs, the lakes and the results")
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--rounds", type=int, default=1, help="more rounds take further seeds")
parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
options = parser.parse_args()
with KeptEngines(load_config(settings=options.set)) as engines:
    bench = Bench(options.data.resolve(), options.work.resolve(), engines, options.set)
    for part in options.only:
        for line in PARTS[part](bench, options.rounds):
            print(line, flush=True)
