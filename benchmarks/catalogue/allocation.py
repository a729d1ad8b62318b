"""Floors and caps against the penalty at the same Gini, with a fifth of a log held out."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import tailwise
from benchmarks.catalogue.logs import by_user, change, gini, last_share, ml_1m, retail, targets
from benchmarks.chooser.bench import heading, row

_EASE = {"model.backbone": "ease", "model.ease.ridge": 500, "split.hold_out": False}
_SAME_GINI = 0.01
_LIMITS = {
    "Every item in 1 list": {"recommend.min_exposure": 1},
    "None in over 200": {"recommend.max_exposure": 200},
    "The tail has 20%": {"recommend.floors.tail": 0.2},
}


def table(data: Path, develop: bool) -> Iterator[str]:
    yield heading(
        "Log, and the fifth",
        "Lists",
        "NDCG@10",
        "Change",
        "Coverage",
        "Gini",
        "By position",
        "The penalty at that Gini",
    )
    for name, events, cut, recency in (
        ("ML-1M, at random", ml_1m(data), _random_share, 0.0),
        ("ML-1M, the last", ml_1m(data), last_share, 1.0),
        ("Online Retail, the last", retail(data)[0], last_share, 0.0),
    ):
        train, test = cut(cut(events, 0.2)[0] if develop else events, 0.2)
        settings, wanted, items = (
            _EASE | {"model.ease.recency": recency},
            targets(train, test),
            train["item"].n_unique(),
        )
        base = tailwise.fit(train, settings)
        lists = {"EASE": base.recommend_all()}
        lists |= {words: tailwise.fit(train, settings | limits).recommend_all() for words, limits in _LIMITS.items()}
        lists["The re-ranker `allocation` at 1"] = tailwise.fit(
            train, settings | {"model.method": "allocation", "model.fixed_knob": 1}
        ).recommend_all()
        before = by_user(lists["EASE"], wanted, 10)["ndcg"]
        for words, own in lists.items():
            ndcg, spread = by_user(own, wanted, 10)["ndcg"], gini(own, items)
            rival = _penalised_to(base, spread, items)
            penalised = "none found" if rival is None else change(before, by_user(rival, wanted, 10)["ndcg"])
            cells = f"{own['item_id'].n_unique() / items:.1%}", f"{spread:.3f}", f"{gini(own, items, True):.3f}"
            changes = ("", "") if words == "EASE" else (change(before, ndcg), penalised)
            yield row(name, words, f"{ndcg.mean():.4f}", changes[0], *cells, changes[1])


def _random_share(events: pl.DataFrame, share: float) -> tuple[pl.DataFrame, pl.DataFrame]:
    held = np.random.default_rng(len(events)).random(len(events)) < share
    return events.filter(~held), events.filter(held)


def _penalised_to(model: tailwise.Model, wanted: float, items: int) -> pl.DataFrame | None:
    """Find the penalty whose lists have this Gini, by bisection. It reads no held-out event."""
    low, high = 0.0, 0.6
    for _ in range(8):
        lists = model.recommend_all(knob=(low + high) / 2)
        low, high = ((low + high) / 2, high) if gini(lists, items) > wanted else (low, (low + high) / 2)
    return lists if abs(gini(lists, items) - wanted) < _SAME_GINI else None
