"""Scores top lists against hidden events. This imports nothing of Tailwise, so that it can check it."""

import numpy as np
import pandas as pd

K = 10


def ndcg(lists: pd.DataFrame, hidden: pd.DataFrame) -> pd.Series:
    """Each hidden user's NDCG@10. Every item that they took counts once, be it new to the log or a repeat."""
    targets = hidden[["user", "item"]].drop_duplicates()
    hits = lists[lists["rank"] <= K].merge(targets)
    gains = (1 / np.log2(hits["rank"] + 1)).groupby(hits.user).sum()
    sizes = targets.groupby("user").size()
    ideal = np.cumsum(1 / np.log2(np.arange(K) + 2))[np.minimum(sizes, K) - 1]
    return gains.reindex(sizes.index, fill_value=0.0) / ideal


def gini(lists: pd.DataFrame, given: pd.DataFrame) -> float:
    """The Gini coefficient of how often each item of the given events stands in a top 10."""
    shown = np.sort(lists[lists["rank"] <= K].item.value_counts().reindex(given.item.unique(), fill_value=0))
    return float((2 * np.arange(1, len(shown) + 1) - len(shown) - 1) @ shown / (len(shown) * shown.sum()))


def ratio(ours: pd.Series, theirs: pd.Series) -> tuple[float, float, float]:
    """The ratio of two means over the same users, and the ends of its 95% interval by a paired bootstrap."""
    draws = np.random.default_rng(0).integers(len(ours), size=(2000, len(ours)))
    with np.errstate(divide="ignore", invalid="ignore"):
        resampled = ours.to_numpy()[draws].sum(1) / theirs[ours.index].to_numpy()[draws].sum(1)
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    return float(ours.mean() / theirs.mean()), float(low), float(high)
