"""``python -m benchmarks.catalogue DATA`` prints the figures of re-ranking, floors and new items."""

import argparse
from pathlib import Path

from benchmarks.catalogue import allocation, lakes, new_items, reranking, scale

PARTS = {
    "rerank": reranking.table,
    "many-scores": scale.table,
    "allocation": allocation.table,
    "workers": lakes.workers,
    "december": new_items.december,
    "text": new_items.text,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="the folder of data sets")
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--develop", action="store_true", help="leave the test events out, and measure on earlier ones")
options = parser.parse_args()
for part in options.only:
    for line in PARTS[part](options.data, options.develop):
        print(line, flush=True)
