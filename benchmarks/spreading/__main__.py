"""Further tables on spreading: ``python -m benchmarks.spreading DATA [TABLE ...] [--develop]``."""

import argparse
from pathlib import Path

from benchmarks.spreading import dcr, likes, new_items, ratings, sources, value

TABLES = {
    "likes": likes.table,
    "ratings": ratings.table,
    "new": new_items.table,
    "value": value.table,
    "sources": sources.table,
    "dcr": dcr.table,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=f"any of {', '.join(TABLES)}")
    parser.add_argument("--develop", action="store_true", help="judge by earlier or other rows, and hide the test's")
    options = parser.parse_args()
    for name in options.tables:
        for line in TABLES[name](options.data, options.develop):
            print(line, flush=True)
