"""Lists from KuaiRand, judged by the rows that it showed at random."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import tailwise
from benchmarks.chooser.bench import heading, row

_K, _MOST_KEPT = 10, 0.7


def skewed(rows: pd.DataFrame, biased: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Keep each row with a chance that grows with its item's events in the biased log. Give the others too."""
    events = biased.item.value_counts().reindex(range(rows.item.max() + 1), fill_value=0).to_numpy() + 1
    chances = _MOST_KEPT * np.minimum(events / np.quantile(events, 0.9), 1)
    kept = np.random.default_rng(1).random(len(rows)) < chances[rows.item]
    return rows[kept], rows[~kept]


def table(data: Path, develop: bool) -> Iterator[str]:
    """In development, the rows that the skew left out of the first half judge, and the other half stays unread."""
    random, biased = (pd.read_csv(data / "kuairand" / f"{name}.csv.gz") for name in ("random_test", "train"))
    first = np.random.default_rng(0).random(len(random)) < 0.5
    labelled, left_out = skewed(random[first], biased)
    logs = {"Skewed and labelled": (labelled, left_out if develop else random[~first])}
    logs |= {} if develop else {"Biased": (biased, random)}
    yield heading("Log", "Lists", "Liked, by item", "Liked, by user and item", "Popularity", "Items")
    for name, (log, judges) in logs.items():
        likes = log[log.label == 1] if "label" in log else log
        model, penalised = tailwise.fit(log), tailwise.fit(log, {"auto.reranker": "penalty"})
        for title, lists in {
            "Bestsellers": _bestsellers(likes, log),
            "Unspread": model.recommend_all(_K, knob=0),
            f"The penalty, at {penalised.knob:g}": penalised.recommend_all(_K),
            "Prices, at 1": model.recommend_all(_K, knob=1),
            f"Prices, at {model.knob:g}": model.recommend_all(_K),
        }.items():
            yield row(
                name, title, *_judged(lists.rename(columns={"user_id": "user", "item_id": "item"}), likes, judges)
            )


def _bestsellers(likes: pd.DataFrame, log: pd.DataFrame) -> pd.DataFrame:
    top = likes.item.value_counts().index[:200].to_frame(name="item")
    lists = likes[["user"]].drop_duplicates().merge(top, how="cross").merge(log, how="left", indicator=True)
    return lists[lists["_merge"] == "left_only"].groupby("user").head(_K)


def _judged(lists: pd.DataFrame, likes: pd.DataFrame, judges: pd.DataFrame) -> list[str]:
    """By item, a slot counts by its item's like rate among all users. That is steadier, but blind to taste."""
    by_item = judges.groupby("item").label.agg(["mean", "sem"]).reindex(lists.item.unique()).dropna()
    shares = lists.item.value_counts()[by_item.index]
    shares, shown = shares / shares.sum(), lists[["user", "item"]].merge(judges).label
    rates = (shares @ by_item["mean"], np.linalg.norm(shares * by_item["sem"])), (shown.mean(), shown.sem())
    popularity = lists.item.map(likes.item.value_counts()).mean()
    return [
        *(f"{rate:.3f} ± {1.96 * error:.3f}" for rate, error in rates),
        f"{popularity:,.1f}",
        f"{lists.item.nunique():,}",
    ]
