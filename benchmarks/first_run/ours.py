"""Runs Tailwise as a user would, and takes its lists under each policy."""

import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from deltalake import DeltaTable

import tailwise
from benchmarks.first_run.score import K
from benchmarks.scale import TAILWISE

COLUMNS = {f"input.{role}": role for role in ("user", "item", "time")}


def run(folder: Path, name: str, given: pd.DataFrame, arguments: list[str]) -> tuple[pd.DataFrame, dict]:
    """The lists and the results of one `tailwise run` on a new lake, with its seconds and its peak memory."""
    lake, saved = folder / f"lake-{name}", folder / f"tailwise-{name}.json"
    if not saved.exists():
        given.to_csv(log := folder / f"given-{name}.csv", index=False)
        fresh, started, peak = not lake.exists(), time.perf_counter(), 0
        command = [TAILWISE, "run", log, "--lake", lake, "--json", *(f"--set={k}={v}" for k, v in COLUMNS.items())]
        with (out := folder / "output.json").open("w") as file:
            process = psutil.Popen([*command, *arguments], stdout=file)
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(True))))
                time.sleep(1)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        cost = {"seconds": time.perf_counter() - started if fresh else float("nan"), "gigabytes": peak / 1e9}
        saved.write_text(json.dumps(json.loads(out.read_text()) | cost))
    lists = DeltaTable(lake / "recommendations").to_pandas().rename(columns={"user_id": "user", "item_id": "item"})
    return lists, json.loads(saved.read_text())


def at_knob(
    folder: Path,
    run_id: str,
    given: pd.DataFrame,
    users: pd.Series,
    exclude_seen: bool | str,
    knob: float,
    penalty: bool,
) -> pd.DataFrame:
    """The served model's lists for these users at a knob. With ``penalty``, ln(n + 1) stands in for its prices."""
    if not (saved := folder / f"lists-{run_id}-{exclude_seen}-{knob}-{penalty}.csv").exists():
        model, rows = tailwise.Recommender(folder / "lake-auto" / "models" / run_id), []
        if penalty:
            model.stored.model.costs.costs.copy_(model.stored.model.counts.log1p())
        model = model.at(knob)
        own = given[given.user.isin(users)].assign(
            time=lambda rows: (rows.time - pd.Timestamp(0)) // pd.Timedelta("1s")
        )
        histories = own.groupby("user")[["item", "time"]].agg(list)
        for start in range(0, len(histories), 1000):
            some = histories[start : start + 1000]
            askers = [model.asker(items, user, times) for user, items, times in some.itertuples()]
            for user, pairs in zip(some.index, model.recommend_together(askers, K, exclude_seen), strict=True):
                rows += [(user, rank, item) for rank, (item, _) in enumerate(pairs, 1)]
        pd.DataFrame(rows, columns=["user", "rank", "item"]).to_csv(saved, index=False)
    return pd.read_csv(saved, dtype={"user": str, "item": str})


def fit_seconds(folder: Path, given: pd.DataFrame) -> float:
    """How long ``tailwise.fit`` takes on the frame."""
    if not (saved := folder / "fit.json").exists():
        started = time.perf_counter()
        tailwise.fit(given, COLUMNS)
        saved.write_text(json.dumps(time.perf_counter() - started))
    return json.loads(saved.read_text())
