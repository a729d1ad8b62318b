"""Scores top lists against hidden events. This imports nothing of Tailwise, so that it can check it."""

import numpy as np
import pandas as pd

K, MOST_REPEATS = 10, 3


def ndcg(lists: pd.DataFrame, hidden: pd.DataFrame) -> pd.Series:
    """Each hidden user's NDCG@10. Every item that they took counts once, be it new to the log or a repeat."""
    targets = hidden[["user", "item"]].drop_duplicates()
    won = hits(lists, targets)
    gains = (1 / np.log2(won["rank"] + 1)).groupby(won.user).sum()
    sizes = targets.groupby("user").size()
    ideal = np.cumsum(1 / np.log2(np.arange(K) + 2))[np.minimum(sizes, K) - 1]
    return gains.reindex(sizes.index, fill_value=0.0) / ideal


def hits(lists: pd.DataFrame, hidden: pd.DataFrame) -> pd.DataFrame:
    """The rows of the top 10s whose user took their item."""
    return lists[lists["rank"] <= K].merge(hidden[["user", "item"]].drop_duplicates())


def outside_head(rows: pd.DataFrame, given: pd.DataFrame) -> int:
    """Count the rows whose item is not among the most popular, which together have half of the given events."""
    counts = given.item.value_counts()
    return int((~rows.item.isin(counts.index[counts.cumsum() - counts < counts.sum() / 2])).sum())


def is_repeat(rows: pd.DataFrame, given: pd.DataFrame) -> np.ndarray:
    """Marks the rows whose user has their item among the given events."""
    pairs = [pd.MultiIndex.from_frame(each[["user", "item"]]) for each in (rows, given[given.user.isin(rows.user)])]
    return pairs[0].isin(pairs[1])


def discoveries(hidden: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
    """The hidden events whose item is new to its user."""
    return hidden[~is_repeat(hidden, given)]


def mixed(free: pd.DataFrame, new: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
    """Lists with at most three repeats: the ``free`` ones less further repeats, filled up from the ``new`` ones."""
    free = free.sort_values(["user", "rank"], ignore_index=True)
    repeats = pd.Series(is_repeat(free, given))
    kept = free[~repeats | (repeats.groupby(free.user).cumsum() <= MOST_REPEATS)]
    joined = pd.concat([kept, new.sort_values(["user", "rank"])]).drop_duplicates(["user", "item"])
    return joined.assign(rank=joined.groupby("user").cumcount() + 1).query(f"rank <= {K}")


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
