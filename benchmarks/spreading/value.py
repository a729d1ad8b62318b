"""What ranking by value does to the revenue of the hits in Online Retail's hidden tenth."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import tailwise
from benchmarks.chooser.bench import heading, row
from benchmarks.first_run import score
from benchmarks.first_run.logs import LOGS
from benchmarks.first_run.ours import COLUMNS

_WEIGHTS = (0.5, 1.0)


def table(data: Path, develop: bool) -> Iterator[str]:
    """A hit earns what its user then paid for the item. Values come from the given events alone."""
    log = LOGS["online-retail"]
    given, hidden = log.cut(log.read(data))
    given, hidden = log.cut(given) if develop else (given, hidden)
    raw = pd.read_csv(data / log.path, dtype=dict.fromkeys(log.columns, str), parse_dates=["InvoiceDate"])
    raw = raw.rename(columns=dict(zip(log.columns, ("user", "item", "time"), strict=True)))
    raw = raw[raw.Quantity > 0].assign(revenue=raw.Quantity * raw.UnitPrice, time=pd.to_datetime(raw.time))
    values = (
        raw.merge(given).groupby("item").agg(price=("UnitPrice", "median"), line=("revenue", "median")).reset_index()
    )
    paid = raw.merge(hidden).groupby(["user", "item"]).revenue.sum().reset_index()

    def judged(settings: dict[str, object]) -> tuple[pd.Series, pd.Series]:
        lists = tailwise.fit(given, COLUMNS | settings, items=values).recommend_all(score.K)
        lists = lists.rename(columns={"user_id": "user", "item_id": "item"})
        ndcg = score.ndcg(lists, hidden)
        return ndcg, lists.merge(paid).groupby("user").revenue.sum().reindex(ndcg.index, fill_value=0)

    yield heading("Value", "Weight", "Revenue of 1,000 lists", "Against weight 0", "NDCG@10 against weight 0")
    base = judged({})
    yield row("", "0", f"{1000 * base[1].mean():,.0f}", "", "")
    for column, weight in (("price", _WEIGHTS[-1]), *(("line", each) for each in _WEIGHTS)):
        own = judged({"rules.value": column, "rules.value_weight": weight})
        ndcg, revenue = (
            "{:.2f} ({:.2f} to {:.2f})".format(*score.ratio(*pair)) for pair in zip(own, base, strict=True)
        )
        yield row(column, f"{weight:g}", f"{1000 * own[1].mean():,.0f}", revenue, ndcg)
