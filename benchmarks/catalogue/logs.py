"""The logs and catalogues as Polars frames, and the measures of lists. None of this uses Tailwise."""

from pathlib import Path

import numpy as np
import polars as pl

GENRES = "unknown action adventure animation children comedy crime documentary drama fantasy noir horror musical"
GENRES += " mystery romance scifi thriller war western"


def ml_1m(data: Path) -> pl.DataFrame:
    return pl.read_csv(data / "ml-1m/ml-1m.txt", separator=" ", has_header=False, new_columns=["user", "item"])


def rated(file: Path, separator: str) -> pl.DataFrame:
    names = ["user", "item", "rating", "time"]
    return (
        pl.read_csv(file, separator=separator, has_header=False, new_columns=names)
        .drop("rating")
        .sort("time", "user", "item")
    )


def ml_100k(data: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    rows = [line.split("|") for line in (data / "ml-100k/u.item").read_text("latin-1").splitlines()]
    genres = [[name for name, flag in zip(GENRES.split(), row[5:], strict=True) if flag == "1"] for row in rows]
    items = pl.DataFrame({"item": [int(row[0]) for row in rows], "title": [row[1] for row in rows], "genres": genres})
    return rated(data / "ml-100k/u.data", "\t"), items


def retail(data: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give the purchases of known customers, and each product's last description."""
    raw = pl.read_csv(data / "online-retail/online_retail.csv.gz", try_parse_dates=True, infer_schema_length=None)
    raw = raw.filter(pl.col("Quantity") > 0).drop_nulls("CustomerID")
    events = raw.select(user=pl.col("CustomerID").cast(pl.Int64), item="StockCode", time="InvoiceDate")
    return events, raw.select(item="StockCode", description="Description").unique("item", keep="last").sort("item")


def journey(data: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    raw = pl.read_csv(data / "complete-journey/transactions.csv.gz", try_parse_dates=True, infer_schema_length=10_000)
    events = raw.select(user="household_id", item="product_id", time="transaction_timestamp")
    return events, pl.read_csv(data / "complete-journey/products.csv.gz")


def last_share(events: pl.DataFrame, share: float) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Cut off the end: of the log if it has times, and otherwise of each user's history."""
    late = pl.int_range(pl.len()).over("user") >= (1 - share) * pl.len().over("user")
    if "time" in events.columns:
        late = pl.col("time") > pl.col("time").quantile(1 - share, "lower")
    return events.filter(~late), events.filter(late)


def targets(train: pl.DataFrame, test: pl.DataFrame) -> pl.DataFrame:
    """Keep the pairs that are new to users who have a history."""
    pairs = test.select("user", "item").unique().join(train, on=["user", "item"], how="anti")
    return pairs.join(train, on="user", how="semi")


def by_user(lists: pl.DataFrame, wanted: pl.DataFrame, k: int) -> pl.DataFrame:
    """Give ``ndcg`` and ``recall`` for each user who has a target, in the order of their ids."""
    ranks = wanted.join(lists, left_on=["user", "item"], right_on=["user_id", "item_id"], how="left")
    gain = (1 / (pl.col("rank") + 1).log(2)).filter(pl.col("rank") <= k)
    sums = ranks.group_by("user").agg(gain=gain.sum(), hits=gain.len(), targets=pl.len()).sort("user")
    ideal = np.cumsum(1 / np.log2(np.arange(k) + 2))[np.minimum(sums["targets"].to_numpy(), k) - 1]
    return sums.select(ndcg=pl.col("gain") / ideal, recall=pl.col("hits") / pl.col("targets"))


def change(before: pl.Series, after: pl.Series) -> str:
    """Write the relative change of a mean over users, with its paired 95% interval."""
    steps = (after - before).to_numpy() / before.to_numpy().mean()
    return f"{steps.mean():+.1%} ± {1.96 * steps.std(ddof=1) / np.sqrt(len(steps)):.1%}"


def gini(lists: pl.DataFrame, items: int, by_position: bool = False) -> float:
    weight = 1 / (pl.col("rank") + 1).log(2) if by_position else pl.col("rank") * 0 + 1
    listed = lists.group_by("item_id").agg(weight.sum().alias("places"))["places"].to_numpy()
    places = np.sort(np.append(listed, np.zeros(items - len(listed))))
    return float((2 * np.arange(1, items + 1) - items - 1) @ places / ((items - 1) * places.sum()))
