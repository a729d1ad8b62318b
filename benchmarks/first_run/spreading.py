"""What spreading does to the items that get a hit, beside a penalty on the same model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.first_run import score

TAUS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8)
FEWEST_HITS, _BUDGET = 400, 0.95
HEADINGS = (
    *("Hits", "NDCG@10", "Items hit", "Times", "Under the penalty"),
    *("Hits outside the head", "Gini", "With a filler: Gini, NDCG@10"),
)


@dataclass(frozen=True)
class Spread:
    """One log's row, and what is averaged over the logs."""

    cells: list[str]
    hits: int
    items: float
    """The items hit, over those of the unspread lists."""
    by_penalty: float
    gini: float
    """Its change."""


def spread(
    unspread: pd.DataFrame,
    lists: pd.DataFrame,
    penalised: list[pd.DataFrame],
    given: pd.DataFrame,
    hidden: pd.DataFrame,
) -> Spread:
    """The penalty has an advantage: its τ is the best on the hidden events, within 5% of the unspread lists."""
    base = score.ndcg(unspread, hidden)
    unspread, lists = (own[own.user.isin(hidden.user)] for own in (unspread, lists))
    before, after = (score.hits(own, hidden) for own in (unspread, lists))
    within = [own for own in (unspread, *penalised) if score.ndcg(own, hidden).mean() >= _BUDGET * base.mean()]
    sold, sells, rival = (
        before.item.nunique(),
        after.item.nunique(),
        max(score.hits(own, hidden).item.nunique() for own in within),
    )
    ginis, filled = [score.gini(own, given) for own in (unspread, lists)], _filled(unspread, given)
    cells = [
        f"{len(before):,}",
        "{:.3f} ({:.3f} to {:.3f})".format(*score.ratio(score.ndcg(lists, hidden), base)),
        f"{sold:,} to {sells:,}",
        f"{sells / sold:.2f}",
        f"{rival / sold:.2f}",
        "{:,} to {:,}".format(*(score.outside_head(own, given) for own in (before, after))),
        "{:.3f} to {:.3f}".format(*ginis),
        f"{score.gini(filled, given):.3f}, {score.ndcg(filled, hidden).mean() / base.mean():.3f}",
    ]
    return Spread(cells, len(before), sells / sold, rival / sold, ginis[1] - ginis[0])


def _filled(lists: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
    """Deal the last slots out among the items that no list holds. No use of those slots can lower Gini further."""
    kept, last = lists[lists["rank"] < score.K], lists[lists["rank"] == score.K]
    return pd.concat([kept, last.assign(item=np.resize(given.item[~given.item.isin(kept.item)].unique(), len(last)))])
