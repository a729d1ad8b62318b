"""The rivals that need no library: what sells now, a user's own history, and a prototype given by its path."""

import os
import runpy
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.first_run.score import K, is_repeat

_HOURS = [1, 3, 12, 24, 7 * 24, 30 * 24, 90 * 24, 365 * 24, None]


def best_first(scored: pd.DataFrame) -> pd.DataFrame:
    """Each user's top list of rows with a ``score``."""
    lists = scored.sort_values("score", ascending=False, kind="stable").groupby("user").head(K)
    return lists.assign(rank=lists.groupby("user").cumcount() + 1)[["user", "rank", "item"]]


def trend(events: pd.DataFrame, users: np.ndarray, hide_seen: bool, hours: int | None) -> pd.DataFrame:
    """The items that most users took in the last hours. All-time counts settle ties, and fill a short list."""
    recent = events[events.time > events.time.max() - pd.Timedelta(hours=hours)] if hours else events
    counts = events.item.value_counts() / len(events)
    counts = counts.add(recent.drop_duplicates(["user", "item"]).item.value_counts(), fill_value=0)
    own = events[events.user.isin(users)].groupby("user").item.agg(set)
    order, rows = counts.sort_values(ascending=False, kind="stable").index.tolist(), []
    for user, seen in own.items():
        listed = [item for item in order[: K + len(seen)] if not (hide_seen and item in seen)][:K]
        rows += [(user, rank, item) for rank, item in enumerate(listed, 1)]
    return pd.DataFrame(rows, columns=["user", "rank", "item"])


def history(events: pd.DataFrame, users: np.ndarray, hide_seen: bool, decay: float) -> pd.DataFrame:
    """A user's own items, each event weighed by exp(-age / (decay × the log's length)). The trend fills the list."""
    own = events[events.user.isin(users)]
    ages = (events.time.max() - own.time) / (events.time.max() - events.time.min())
    scored = own.assign(score=np.exp(-ages / decay)).groupby(["user", "item"], as_index=False).score.sum()
    filling = trend(events, users, True, 30 * 24)
    scored = pd.concat([scored, filling.assign(score=-filling["rank"])])
    return best_first(scored[~is_repeat(scored, events)] if hide_seen else scored)


RIVALS = {"trend": (trend, {"hours": _HOURS}), "history": (history, {"decay": [0.01, 0.03, 0.1, 0.33, 1, 10]})}


def prototype_scores(script: Path, events: pd.DataFrame, users: np.ndarray, hours: int | None) -> pd.DataFrame:
    """The scored candidates of a script whose ``fit_and_score(events, users, shape)`` gives ``u``, ``i`` and ``p``."""
    os.environ["HOURS"] = str(hours or 0)
    (u, user_ids), (i, item_ids) = pd.factorize(events.user), pd.factorize(events.item)
    numbered = pd.DataFrame({"u": u, "i": i, "t": (events.time - pd.Timestamp(0)).dt.total_seconds().to_numpy()})
    asked, shape = np.sort(user_ids.get_indexer(users)), (len(user_ids), len(item_ids))
    scored = runpy.run_path(str(script))["fit_and_score"](numbered, asked, shape)
    return pd.DataFrame({"user": user_ids[scored.u], "item": item_ids[scored.i], "score": scored.p})
