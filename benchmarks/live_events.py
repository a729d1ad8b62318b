"""What posted events gain over the night's lists, on real logs: ``python -m benchmarks.live_events DATA``.

The model is fitted to nine tenths of a log. The first half of the rest is then given to it as a service would get it,
and the events of the following hours judge.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import tailwise
from benchmarks.chooser.bench import heading, row
from benchmarks.first_run import score
from benchmarks.spoilt_nights import CASES, Case
from tailwise.jobs.journal.entries import Numbered
from tailwise.jobs.serving.service.selling import LiveSales
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.fitting.cuts import span_share


def bestsellers(events: pd.DataFrame, users: np.ndarray, last: int) -> pd.DataFrame:
    """List the items with most users among the ``last`` events, less those that each user has had."""
    best = events[-last:].drop_duplicates(["user", "item"]).item.value_counts().index[:200]
    rows = pd.DataFrame({"user": users}).merge(pd.DataFrame({"item": best}), how="cross")
    rows = rows[~score.is_repeat(rows, events)]
    return rows.assign(rank=rows.groupby("user").cumcount() + 1).query(f"rank <= {score.K}")


def measure(case: Case, data: Path) -> None:
    events = case.events(data)
    night = events.time.iloc[len(events) * 9 // 10]
    given, known = events[events.time < night], events[events.time < night + case.judged / 2]
    hidden = events[(events.time >= night + case.judged / 2) & (events.time < night + case.judged)]
    wanted = score.discoveries(hidden[hidden.user.isin(known.user)], known)
    users, posted = wanted.user.unique(), known[len(given) :]
    model = tailwise.fit(given, {"ray.cpus": 1}, items=pd.DataFrame({"item": known.item.unique(), "in_stock": True}))

    def listed(histories: pd.DataFrame, **options: str) -> pd.Series:
        lists = model.recommend_histories(histories[histories.user.isin(users)], exclude_seen=True, **options)
        return score.ndcg(lists.rename(columns={"user_id": "user", "item_id": "item"}), wanted)

    figures = [listed(known), listed(known, placement="trending")]
    seconds = np.sort((given.time - given.time.min()).dt.total_seconds().astype(int))
    whole = Ragged(seconds, np.arange(len(seconds) + 1), seconds)
    span = int(len(given) * span_share(whole, 3600 * model.settings["train"]["live_hours"]))
    sales = LiveSales(model._recommender, span)
    entries = [
        {"user_id": user, "item_id": item, "worth": 1.0} for user, item in zip(posted.user, posted.item, strict=True)
    ]
    for start in range(0, len(entries), 50):
        sales.add([Numbered(start, each) for each in entries[start : start + 50]])
    figures += [listed(known), listed(known, placement="trending")]
    rival = max(
        score.ndcg(bestsellers(known, users, last), wanted).mean() for last in (span // 64, span // 16, span // 4, span)
    )
    print(row(case.name, f"{len(users):,}", *(f"{each.mean():.3f}" for each in figures), f"{rival:.3f}"), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    folder = parser.parse_args().data
    print(
        heading("Log", "Users", "for_you", "trending", "for_you, fed", "trending, fed", "Recent bestsellers, at best")
    )
    for each in CASES[1:]:
        measure(each, folder)
