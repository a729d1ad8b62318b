"""Placements on two shops' later baskets, beside their simplest rivals: ``python -m benchmarks.placements DATA WORK``.

The last tenth of each log is hidden. Tailwise gets the rest with no settings, and so no order ids. Each rival knows the
orders, and is tuned on the last tenth of what is given.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, diags

import tailwise
from benchmarks.chooser.bench import heading, row
from benchmarks.first_run import score

_BASKETS, _SAMPLES = 3000, 4
Rival = Callable[[pd.DataFrame, pd.DataFrame], Iterator[pd.DataFrame]]
"""From the earlier events and what is asked, to the lists of each of its settings."""


@dataclass(frozen=True)
class Shop:
    events: pd.DataFrame
    """``user``, ``basket``, ``item`` and ``time``, oldest first."""
    catalogue: pd.DataFrame
    titles: pd.Series


def online_retail(data: Path) -> Shop:
    raw = pd.read_csv(data / "online-retail/online_retail.csv.gz", dtype=str).dropna()
    raw = raw[raw.Quantity.astype(int) > 0]
    titles = raw.groupby("StockCode").Description.first().str.strip()
    events = _events(raw[["CustomerID", "InvoiceNo", "StockCode", "InvoiceDate"]])
    return Shop(events, titles.rename("title").rename_axis("sku").reset_index(), titles)


def complete_journey(data: Path) -> Shop:
    raw, items = (
        pd.read_csv(data / f"complete-journey/{name}.csv.gz", dtype=str) for name in ("transactions", "products")
    )
    titles = (items.product_type + ", " + items.package_size.fillna("")).str.strip(", ").set_axis(items.product_id)
    return Shop(_events(raw[["household_id", "basket_id", "product_id", "transaction_timestamp"]]), items, titles)


SHOPS = {"online-retail": online_retail, "complete-journey": complete_journey}


def _events(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.set_axis(["user", "basket", "item", "time"], axis=1).drop_duplicates(["basket", "item"])
    return rows.assign(time=pd.to_datetime(rows.time)).sort_values("time", kind="stable", ignore_index=True)


def cut(events: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    later = events.time >= events.time.iloc[len(events) * 9 // 10]
    return events[~later], events[later]


def questions(later: pd.DataFrame, whole: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Show a random half of some baskets, or unless ``whole`` one item, and keep the rest. ``user`` is the basket."""
    later = later[later.groupby("basket").item.transform("size") > 1].sample(frac=1, random_state=0)
    chosen = later.basket.drop_duplicates().sample(frac=1, random_state=0)[:_BASKETS]
    later = later[later.basket.isin(chosen)].rename(columns={"user": "buyer", "basket": "user"})
    by_basket = later.groupby("user").item
    shown = by_basket.cumcount() < ((by_basket.transform("size") + 1) // 2 if whole else 1)
    return later[shown], later[~shown]


def same_basket(events: pd.DataFrame, shown: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Sum the shown items' shared baskets, weighed by age and size, and damped by both items' own counts."""
    (baskets, _), (items, item_ids) = pd.factorize(events.basket), pd.factorize(events.item)
    held, ages = csr_matrix((np.ones(len(events), np.float32), (baskets, items))), np.zeros(baskets.max() + 1)
    ages[baskets] = 1 - np.arange(len(events)) / len(events)
    (rows, users), columns = pd.factorize(shown.user), item_ids.get_indexer(shown.item)
    places = rows[columns >= 0], columns[columns >= 0]
    asked = csr_matrix((np.ones(len(places[0]), np.float32), places), (len(users), len(item_ids)))
    for half_life, by_size, of_shown in product((np.inf, 0.25), (0, 0.5), (0.5, 1)):
        weighted = diags(0.5 ** (ages / half_life) / np.diff(held.indptr) ** by_size) @ held
        counts = np.asarray(weighted.sum(0)).ravel()
        shared = asked @ diags(counts**-of_shown) @ held.T @ weighted
        shared = shared - shared.multiply(asked)
        for of_listed in (0, 0.25, 0.5):
            yield _tops((shared @ diags((counts + 0.05 * counts.mean()) ** -of_listed)).tocsr(), users, item_ids)


def _tops(scores: csr_matrix, users: pd.Index, item_ids: pd.Index) -> pd.DataFrame:
    found = []
    for user, start, stop in zip(users, scores.indptr, scores.indptr[1:], strict=False):
        own = scores.data[start:stop]
        best = np.argpartition(-own, min(score.K, len(own) - 1))[: score.K] if len(own) else np.arange(0)
        listed = item_ids[scores.indices[start:stop][best[np.argsort(-own[best])]]]
        found += [(user, item, rank) for rank, item in enumerate(listed, 1)]
    return pd.DataFrame(found, columns=["user", "item", "rank"])


def own_history(events: pd.DataFrame, asked: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Rank each user's own items by their purchases, of which old ones count less."""
    events = events[events.user.isin(asked.user)]
    for days in (7, 14, 30, 60, 120, 240, 1000):
        weights = 0.5 ** ((events.time.max() - events.time) / pd.Timedelta(days=days))
        ranked = weights.groupby([events.user, events.item]).sum().sort_values(ascending=False).index.to_frame(False)
        yield ranked.assign(rank=ranked.groupby("user").cumcount() + 1).query(f"rank <= {score.K}")


def tuned(rival: Rival, tuning: tuple[pd.DataFrame, ...], given: pd.DataFrame, asked: pd.DataFrame) -> pd.DataFrame:
    """Give the lists of the setting that does best on ``tuning``: earlier events, what is asked, and the answers."""
    best = np.argmax([score.ndcg(lists, tuning[2]).mean() for lists in rival(*tuning[:2])])
    return next(lists for number, lists in enumerate(rival(given, asked)) if number == best)


def compared(name: str, task: str, ours: pd.DataFrame, theirs: pd.DataFrame, wanted: pd.DataFrame) -> None:
    ours = ours.rename(columns={"user_id": "user", "item_id": "item"})
    own, other = score.ndcg(ours, wanted), score.ndcg(theirs, wanted)
    ratio = "{:.2f} ({:.2f} to {:.2f})".format(*score.ratio(own, other))
    items = (f"{each[each.user.isin(wanted.user)].item.nunique():,}" for each in (theirs, ours))
    print(row(name, task, f"{len(own):,}", f"{other.mean():.3f}", f"{own.mean():.3f}", ratio, *items), flush=True)


def measure(name: str, shop: Shop, work: Path) -> None:
    given, hidden = cut(shop.events)
    earlier, validation = cut(given)
    if not (work / name).exists():
        tailwise.fit(given[["user", "item", "time"]]).save(work / name)
    model = tailwise.load(work / name)
    print(heading("Log", "Task", "Lists", "Rival", "Tailwise", "Ratio", "Rival's items", "Tailwise's"))
    for task, whole in (("Half a basket", True), ("One item", False)):
        shown, wanted = questions(hidden, whole)
        theirs = tuned(same_basket, (earlier, *questions(validation, whole)), given, shown)
        buyers = shown[["user", "buyer"]].drop_duplicates()
        before = buyers.merge(given.groupby("user").tail(1000).rename(columns={"user": "buyer"}))
        for who, events in (("of a stranger", shown), ("with its buyer's history", pd.concat([before, shown]))):
            ours = model.recommend_histories(events[["user", "item", "time"]], placement="bought_together")
            compared(name, f"{task}, {who}", ours, theirs, wanted)
    repeats = [later[score.is_repeat(later, past)] for past, later in ((earlier, validation), (given, hidden))]
    theirs = tuned(own_history, (earlier, repeats[0], repeats[0]), given, repeats[1])
    compared(name, "Buy again", model.recommend(repeats[1].user.unique(), placement="buy_again"), theirs, repeats[1])
    substitutes(shop, model.with_items(shop.catalogue), given)


def substitutes(shop: Shop, model: tailwise.Model, given: pd.DataFrame) -> None:
    """Show some items' lists with titles, and where there are product types, how often those agree."""
    items = given.item.sample(1000, random_state=0).unique()
    for placement in ("similar", "bought_together"):
        lists = model.similar(items, placement=placement)
        print(f"\n{placement}: {lists.similar_item_id.isin(given.item).mean():.0%} of the listed items have sold")
        if "product_type" in shop.catalogue:
            types = shop.catalogue.set_index("product_id").product_type
            print(
                f"  {(lists.item_id.map(types) == lists.similar_item_id.map(types)).mean():.0%} share the item's type"
            )
        for item in items[:_SAMPLES]:
            listed = lists[lists.item_id == item].similar_item_id[:5].map(shop.titles)
            print(f"  {shop.titles.get(item)}: {'; '.join(map(str, listed))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("work", type=Path, help="a folder for the models")
    parser.add_argument("--logs", nargs="+", choices=SHOPS, default=list(SHOPS))
    options = parser.parse_args()
    for log in options.logs:
        measure(log, SHOPS[log](options.data), options.work)
