"""What ranking by value does to the revenue of the hits in Online Retail's hidden tenth."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

import tailwise
from benchmarks.chooser.bench import heading, row
from benchmarks.first_run import score
from benchmarks.first_run.logs import LOGS
from benchmarks.first_run.ours import COLUMNS
from tailwise.recmodels.settings.rules import RuleSettings

_TRIED = (("line", 0.5), ("line", 1.0), ("price", 0.3), ("price", 1.0))


def table(data: Path, develop: bool) -> Iterator[str]:
    """A hit earns what its user then paid for the item. Values come from the given events alone.

    They are an item's ``price``, or the mean revenue of an order's ``line`` with it, in which no line counts for more
    than all but a hundredth do.
    """
    log = LOGS["online-retail"]
    given, hidden = log.cut(log.read(data))
    given, hidden = log.cut(given) if develop else (given, hidden)
    raw = pd.read_csv(data / log.path, dtype=dict.fromkeys(log.columns, str), parse_dates=["InvoiceDate"])
    raw = raw.rename(columns=dict(zip(log.columns, ("user", "item", "time"), strict=True)))
    raw = raw[raw.Quantity > 0].assign(revenue=raw.Quantity * raw.UnitPrice, time=pd.to_datetime(raw.time))
    sold = raw.merge(given).assign(revenue=lambda rows: rows.revenue.clip(upper=rows.revenue.quantile(0.99)))
    values = sold.groupby("item").agg(price=("UnitPrice", "median"), line=("revenue", "mean")).reset_index()
    paid = raw.merge(hidden).groupby(["user", "item"]).revenue.sum().reset_index().merge(values, how="left")

    model = tailwise.fit(given, COLUMNS, items=values)

    def judged(rules: RuleSettings) -> pd.DataFrame:
        """Rules take no part in a fit, so one model serves."""
        lists = model._under(replace(model._recommender.policy, rules=rules)).recommend_all(score.K)
        lists = lists.rename(columns={"user_id": "user", "item_id": "item"})
        earned = lists.merge(paid).groupby("user")[["revenue", "price", "line"]].sum()
        return score.ndcg(lists, hidden).to_frame("ndcg").join(earned).fillna(0)

    yield heading("Value", "Weight", "Paid for the hits", "Their value by that column", "NDCG@10")
    base = judged(RuleSettings())
    for column, weight in _TRIED:
        own = judged(RuleSettings(value=column, value_weight=weight))
        ratios = (score.ratio(own[name], base[name]) for name in ("revenue", column, "ndcg"))
        yield row(column, f"{weight:g}", *("{:.2f} ({:.2f} to {:.2f})".format(*each) for each in ratios))
