"""What products with no sale get of the default lists for Complete Journey's December."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import polars as pl
from scipy import stats

import tailwise
from benchmarks.catalogue.logs import by_user, change, journey
from benchmarks.chooser.bench import heading, row

_K = 10


def table(data: Path, develop: bool) -> Iterator[str]:
    """In development it is November. By chance, each of those slots would hold any of the new products."""
    events, products = journey(data)
    start, end = (datetime(2017, 11, 1), datetime(2017, 12, 1)) if develop else (datetime(2017, 12, 1), datetime.max)
    given = events.filter(pl.col("time") < start)
    later = events.filter(pl.col("time").is_between(start, end, "left")).join(given, on="user", how="semi")
    wanted, known = later.select("user", "item").unique(), given["item"].unique().implode()
    model = tailwise.fit(given)
    base = by_user(model.recommend_all(_K), wanted, _K)["ndcg"]
    sold = products.filter(pl.col("product_id").is_in(events.filter(pl.col("time") < end)["item"].unique().implode()))
    yield heading("Catalogue", "New items", "Of purchases", "Of slots", "Hits", "By chance", "p", "NDCG@10")
    for name, catalogue in {"Every product": products, "Those that ever sell": sold}.items():
        new = catalogue["product_id"].filter(~catalogue["product_id"].is_in(known))
        lists = model.with_items(catalogue).recommend_all(_K).rename({"user_id": "user", "item_id": "item"})
        lists, is_new = lists.join(wanted, on="user", how="semi"), pl.col("item").is_in(new.implode())
        slots = lists.filter(is_new)
        hits, chance = (
            len(slots.join(wanted, on=["user", "item"])),
            len(slots.join(wanted.filter(is_new), on="user")) / len(new),
        )
        shares = (f"{len(rows.filter(is_new)) / len(rows):.2%}" for rows in (later, lists))
        ndcg = by_user(lists.rename({"user": "user_id", "item": "item_id"}), wanted, _K)["ndcg"]
        luck = f"{chance:.2f}", f"{stats.poisson.sf(hits - 1, chance):.1g}"
        yield row(name, f"{len(new):,}", *shares, str(hits), *luck, change(base, ndcg))
