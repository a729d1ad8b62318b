"""Writes the default lists of another release: ``ITS_PYTHON benchmarks/first_run/earlier.py DATA WORK LOG ...``."""

import sys
from pathlib import Path

from logs import LOGS

import tailwise

if __name__ == "__main__":
    data, work = Path(sys.argv[1]), Path(sys.argv[2])
    for name in (name for name in sys.argv[3:] if not (work / name / "earlier.all.csv").exists()):
        given, hidden = LOGS[name].cut(LOGS[name].read(data))
        model = tailwise.fit(given, {f"input.{role}": role for role in ("user", "item", "time")})
        for job, options in (("new", {"exclude_seen": True}), ("all", {})):
            lists = model.recommend(hidden.user.unique(), **options)
            lists = lists.rename(columns={"user_id": "user", "item_id": "item"})
            lists.to_csv(work / name / f"earlier.{job}.csv", index=False)
