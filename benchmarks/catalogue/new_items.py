"""Items with no events: how well they are ranked among themselves, and what knowing them does to the others."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

import tailwise
from benchmarks.catalogue.logs import by_user, change, journey, last_share, ml_100k, retail, targets
from benchmarks.chooser.bench import heading, row

_K = 20
_MINILM = {"items.text_model": "sentence-transformers/all-MiniLM-L6-v2"}
_KNN = {"model.backbone": "itemknn", "split.hold_out": False}
_MF = {"model.backbone": "mf", "model.method": "none", "model.loss": "sampled_softmax", "model.width": 64}
_MF |= {"train.batch_size": 1024, "train.learning_rate": 0.005, "train.epochs": 20, "train.patience": 3}
_MF |= {"train.select.weighting": "none", "split.kind": "leave_one_out"}
_FEATURES = {"model.item_encoder": "features"}
_COLUMNS = (
    "Recall@20 among new items",
    "Times chance",
    "Warm NDCG@20",
    "Change",
    "The tail's Recall@20",
    "New items' places",
)


def december(data: Path, develop: bool) -> Iterator[str]:
    """The catalogue is whole: it also has the products that were never sold."""
    events, items = journey(data)
    start, end = (
        (datetime(2017, 11, 1), datetime(2017, 12, 1)) if develop else (datetime(2017, 12, 1), datetime(2018, 1, 1))
    )
    train, test = events.filter(pl.col("time") < start), events.filter(pl.col("time").is_between(start, end, "left"))
    new = test.join(train, on="item", how="anti").join(items, left_on="item", right_on="product_id", how="semi")
    yield heading("Model", *_COLUMNS)
    yield from _rows(
        (), train, targets(train, test), new, [("Item kNN", _KNN, None), ("With the catalogue", _KNN, items)]
    )


def text(data: Path, develop: bool) -> Iterator[str]:
    """A fifth of the items are held out whole. Of the others, each user's last fifth of events is."""
    yield heading("Log", "Model", *_COLUMNS)
    for name, (events, items) in {"Online Retail": retail(data), "ML-100K": ml_100k(data)}.items():
        fifths = items.with_columns(fifth=np.random.default_rng(0).integers(5, size=len(items)))
        if develop:
            events, items = (
                each.join(fifths.filter(pl.col("fifth") > 0), on="item", how="semi") for each in (events, items)
            )
        held = fifths.filter(fifth=int(develop))
        new, warm = (
            events.drop("time").join(held, on="item", how=how, maintain_order="left") for how in ("semi", "anti")
        )
        train, test = last_share(warm.unique(maintain_order=True), 0.2)
        models = [
            ("Item kNN", _KNN, None),
            ("With hashed words", _KNN, items),
            ("With MiniLM", _KNN | _MINILM, items),
            ("MF", _MF, None),
            ("Its encoder, with hashed words", _MF | _FEATURES, items),
            ("Its encoder, with MiniLM", _MF | _FEATURES | _MINILM, items),
        ]
        yield from _rows((name,), train, targets(train, test), new, models)


def _rows(lead: tuple, train: pl.DataFrame, later: pl.DataFrame, new: pl.DataFrame, models: list) -> Iterator[str]:
    """A model with no catalogue is the base of those after it."""
    wanted, new_items, warm = targets(train, new), new["item"].unique(), later.join(train, on="item", how="semi")
    counts = train["item"].value_counts().sort("count", "item")
    tail = warm.join(counts.filter(pl.col("count").cum_sum() <= 0.2 * len(train)), on="item", how="semi")
    for words, settings, items in models:
        model = tailwise.fit(train, settings, items=items)
        lists = model.recommend_all(_K)
        ndcg, tail_recall = by_user(lists, warm, _K)["ndcg"], f"{by_user(lists, tail, _K)['recall'].mean():.4f}"
        if items is None:
            base = ndcg
            yield row(*lead, words, "", "", f"{ndcg.mean():.4f}", "", tail_recall, "")
            continue
        recall = by_user(model.recommend_all(_K, allow=new_items), wanted, _K)["recall"].mean()
        share = 1 - lists["item_id"].is_in(counts["item"].implode()).mean()
        among_new = f"{recall:.4f}", f"{recall * len(new_items) / _K:.1f}"
        yield row(*lead, words, *among_new, f"{ndcg.mean():.4f}", change(base, ndcg), tail_recall, f"{share:.1%}")
